"""Explanations of known errors. The first match wins, and each list ends with a catch-all."""

from typing import NamedTuple

from akash_ext import Severity


class Meaning(NamedTuple):
    pattern: str
    severity: Severity
    text: str
    advice: str


_NOTHING = "Nothing, unless it keeps recurring."
_RPC = "Check that the RPC node runs and is in sync: provider-services status"
_RUNTIME = (
    "Check that nvidia-smi works on the node, and that the plugin's pod has runtimeClassName "
    "nvidia: kubectl get runtimeclass nvidia. On a node without GPUs this is harmless."
)
_UNKNOWN = Meaning(
    "",
    "info",
    "akash-ext does not know what that means.",
    "Run akash-ext check on the cluster to see whether it has had an effect.",
)

_PROVIDER = (
    Meaning(
        r"unknown lease for bid|bid not (open|active)|lease closed",
        "info",
        "It tried to close a bid that had no lease, or that the chain had closed already.",
        "Nothing for the bid. If capacity stays unavailable, run akash-ext check on the cluster.",
    ),
    Meaning(
        r"account sequence",
        "warning",
        "The chain refuses its transactions, since their sequence number is out of step.",
        "Stop whatever else signs with its key, check the RPC node, then restart the provider.",
    ),
    Meaning(
        r"insufficient (funds|balance|account funds)",
        "warning",
        "Its wallet cannot pay for a bid's deposit or gas.",
        "Send AKT to the provider's address.",
    ),
    Meaning(
        r"insufficient fee|out of gas",
        "warning",
        "Its transactions offer too low a fee, or too little gas.",
        "Raise the provider's gas price or gas adjustment.",
    ),
    Meaning(
        r"too many existing bids|order (not open|closed)",
        "info",
        "The order was full or closed before the bid arrived.",
        _NOTHING,
    ),
    Meaning(
        r"payment (closed|not found)|account closed|lease not active",
        "info",
        "The lease had ended on the chain, as when its escrow runs out.",
        _NOTHING,
    ),
    Meaning(
        r"version mismatch|manifest version|invalid manifest|manifest cross-validation",
        "info",
        "A tenant sent a manifest that is invalid, or is not the one on the chain.",
        "The tenant should update the deployment, then send the same SDL's manifest again.",
    ),
    Meaning(
        r"no lease for deployment",
        "warning",
        "A manifest came for a lease that it has not heard of, as when its RPC node lags.",
        _RPC,
    ),
    Meaning(
        r"hostname.*(in use|not allowed|reservation)",
        "info",
        "A tenant asks for a host name that is blocked, or that another lease has.",
        "The tenant should close the other lease, or accept another name.",
    ),
    Meaning(
        r"not yet ready|operator.*(not alive|unavailable|connection refused)",
        "warning",
        "It waits for one of its operators, and bids on nothing meanwhile.",
        "See which is down: kubectl -n akash-services get pods",
    ),
    Meaning(
        r"^(applying|deploying workload|updating deployment|execution error)",
        "warning",
        "Kubernetes refused a lease's objects, so the lease does not start.",
        "Check the output of: kubectl get events -A --field-selector type=Warning",
    ),
    Meaning(
        r"^(teardown lease|tearing down|lease teardown)",
        "warning",
        "It could not remove a closed lease, whose pods may keep their resources.",
        "Look for its namespace: kubectl get namespaces -l akash.network=true",
    ),
    Meaning(
        r"^adjust inventory|insufficient capacity",
        "info",
        "An order, or an open bid, does not fit on any node.",
        "If the nodes have room, run akash-ext check on the cluster.",
    ),
    Meaning(
        r"^(error unreserving|unreserve failed|unreserving inventory)",
        "info",
        "It dropped a reservation that it no longer had.",
        _NOTHING,
    ),
    Meaning(
        r"certificate|cert/key|tls key",
        "warning",
        "A certificate is missing, expired or not on the chain.",
        "If it is the provider's own, restart the provider, whose chart renews it.",
    ),
    Meaning(
        r"post failed|:26657|timed out waiting for tx|websocket: close",
        "warning",
        "The chain's RPC node does not answer in time.",
        _RPC,
    ),
    Meaning(r"context canceled", "info", "It was stopping, or a client hung up.", _NOTHING),
    _UNKNOWN,
)
_INVENTORY_OPERATOR = (
    Meaning(
        r"unable to query (cpu|gpu)|discovery pod",
        "warning",
        "It cannot ask that node for its hardware, so the node's GPU models may be missing.",
        "Look at its discovery pods: kubectl -n akash-services get pods -o wide",
    ),
    Meaning(
        r"inventory registry|pci\.ids",
        "warning",
        "It cannot fetch the list of GPU models, so it may recognise no card.",
        "Check that its pod can reach provider-configs.akash.network.",
    ),
    Meaning(
        r"apply patches",
        "warning",
        "It could not label the node, and a lease's pod needs those labels.",
        "Check the output of: kubectl describe node SUBJECT",
    ),
    Meaning(
        r"watcher|exited with error",
        "warning",
        "It lost its watch of Kubernetes, after which its counts can be wrong.",
        "Compare them with Kubernetes: run akash-ext check on the cluster.",
    ),
    Meaning(
        r"ceph|persistent volumes",
        "warning",
        "It cannot count persistent storage, so that may not be offered.",
        "Check the storage's own pods: kubectl -n rook-ceph get pods",
    ),
    _UNKNOWN,
)
_DEVICE_PLUGIN = (
    Meaning(
        r"version mismatch",
        "warning",
        "The driver was upgraded while the old one is loaded, so it offers no GPU.",
        "Reboot the node.",
    ),
    Meaning(
        r"NVML|libnvidia-ml|Incompatible|No devices found|Toolkit|prerequisites|learn how to"
        r"|not a GPU node|discovery strategy",
        "warning",
        "It cannot reach the driver from its container, so its node offers no GPU.",
        _RUNTIME,
    ),
    Meaning(
        r"[Kk]ubelet|register",
        "warning",
        "It cannot register with the kubelet, so its node offers no GPU.",
        "Check that it mounts the kubelet's device-plugins folder, then restart its pod.",
    ),
    _UNKNOWN._replace(severity="warning"),
)
_KUBERNETES = (
    Meaning(
        r"DiskPressure|FreeDiskSpaceFailed|ImageGCFailed|EvictionThresholdMet",
        "warning",
        "The node is short of disk or memory, and evicts pods.",
        "Check the output of: kubectl describe SUBJECT",
    ),
    Meaning(
        r"OOM",
        "warning",
        "The node's kernel has killed a process for lack of memory.",
        "See whose it was, on the node: dmesg | akash-ext check -",
    ),
    Meaning(
        r"NodeNotReady|Rebooted",
        "warning",
        "A node went down.",
        "Check the output of: kubectl get nodes",
    ),
    Meaning(
        r"FailedCreate|ProvisioningFailed|FailedBinding",
        "warning",
        "A pod or its volume cannot be made.",
        "Read the Event's message: kubectl describe SUBJECT",
    ),
    _UNKNOWN._replace(advice="Read the Event's message: kubectl describe SUBJECT"),
)
MEANINGS = {
    "provider": _PROVIDER,
    "inventory operator": _INVENTORY_OPERATOR,
    "device plugin": _DEVICE_PLUGIN,
    "kubernetes": _KUBERNETES,
    "helm": (
        Meaning(
            "",
            "warning",
            "Its last install or upgrade did not finish, so another version may be running.",
            "See why, in its namespace: helm history SUBJECT",
        ),
    ),
}
CRASHES = (
    Meaning(
        r"client is not running",
        "critical",
        "v0.10.5 does that at every start.",
        "Upgrade to v0.10.6 or later. To see what is installed: helm list -A",
    ),
    Meaning(
        r"\*v1\.Status",
        "critical",
        "Its watch of Kubernetes gave an error, which it took for an object.",
        "Check that the API server is steady, and upgrade. To see what is installed: helm list -A",
    ),
    Meaning(
        r"post failed|:26657|catching up|not in sync",
        "critical",
        "It cannot use the chain's RPC node.",
        _RPC,
    ),
    Meaning(
        "",
        "critical",
        "",
        "See whether it keeps doing so: kubectl get pods -A. If it does, upgrade it, "
        "or report the lines around this one to its maintainers.",
    ),
)
DECLINES = {
    "capacity": Meaning(
        "",
        "info",
        "No node had the capacity. A full provider logs the same.",
        "If the nodes should have room, run akash-ext check on the cluster: it compares what is "
        "offered with what Kubernetes has.",
    ),
    "order-gone": Meaning(
        "", "info", "The order was full or closed before the bid arrived.", _NOTHING
    ),
}
"""Explanations of declined orders, by `Order.reason`."""
