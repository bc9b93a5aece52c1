"""Explanations of known errors, by program. The first match wins.

An error without an entry is a warning that quotes it. So an entry is needed only for an error that
is routine, or whose fix its own words do not suggest.
"""

from typing import NamedTuple

from akash_ext import Severity


class Meaning(NamedTuple):
    pattern: str
    severity: Severity
    text: str
    advice: str
    only_waits: bool = False
    """The program waits for another, whose own finding comes first if the input has one."""


_NOTHING = "Nothing, unless it keeps recurring."
_RPC = "Check that the RPC node runs and is in sync: provider-services status"
_RUNTIME = (
    "Check that nvidia-smi works on the node, and that the plugin's pod has runtimeClassName "
    "nvidia: kubectl get runtimeclass nvidia. On a node without GPUs this is harmless."
)

_PROVIDER = (
    Meaning(
        r"unknown lease for bid|bid not (open|active)|lease closed",
        "info",
        "It tried to close a bid that had no lease, or that the chain had closed already.",
        "Nothing for the bid. If capacity stays unavailable, run akash-ext check on the cluster.",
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
        r"manifest version|invalid manifest|manifest cross-validation",
        "info",
        "A tenant sent a manifest that is invalid, or is not the one on the chain.",
        "The tenant should update the deployment, then send the same SDL's manifest again.",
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
        only_waits=True,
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
        r"post failed|:26657|timed out waiting for tx|websocket: close",
        "warning",
        "The chain's RPC node does not answer in time.",
        _RPC,
    ),
    Meaning(
        r"context canceled$|broken pipe$|TLS handshake error|kube: lease not found",
        "info",
        "It was stopping, or a client hung up or asked for a lease that is not here.",
        _NOTHING,
    ),
)
_INVENTORY_OPERATOR = (
    Meaning(
        r"unable to query (cpu|gpu)|discovery pod",
        "warning",
        "It cannot ask that node for its hardware, so the node's GPU models may be missing.",
        "Look at its discovery pods: kubectl -n akash-services get pods -o wide",
    ),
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
)
MEANINGS = {
    "provider": _PROVIDER,
    "inventory operator": _INVENTORY_OPERATOR,
    "device plugin": _DEVICE_PLUGIN,
    "RPC node": (Meaning(r"(?i)\bpeer|dialing", "info", "Peers come and go.", _NOTHING),),
    "kubernetes": (
        Meaning(
            r"^(InvalidDiskCapacity|CgroupV1)", "info", "A starting kubelet says so.", _NOTHING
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
        r"post failed|:26657|catching up|not in sync",
        "critical",
        "It cannot use the chain's RPC node.",
        _RPC,
    ),
)
