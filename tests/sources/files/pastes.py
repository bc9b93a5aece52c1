"""What people paste, each with the findings that it must give. Made up, and model-labelled."""

import json
import re
from typing import NamedTuple

import yaml

from tests.sources.files.inputs import ORDER, SECRET, XID_79, kube, listed, pod

LEASE = "0123456789abcdefghijklmnopqrstuv0123456789abc"
CARD = "GPU-11112222-3333-4444-5555-666677778888"
WRAPPED = 2**64 - 1


class Case(NamedTuple):
    text: str
    codes: set[str]
    """All of them."""
    says: str = ""


def described_pod(state, status="Running", node="gpu1/192.0.2.7", events="", name="api"):
    return f"""\
Name:             {name}-6d5f8c7b9d-x2x4z
Namespace:        {LEASE}
Node:             {node}
Start Time:       Wed, 15 Jan 2025 12:10:00 +0100
Labels:           akash.network=true
                  akash.network/manifest-service={name}
Annotations:      k8s.v1.cni.cncf.io/network-status:
                    [{{
                        "name": "{SECRET}"
                    }}]
Status:           {status}
Controlled By:    ReplicaSet/{name}-6d5f8c7b9d
Containers:
  {name}:
    Image:         example.com/api:2
    Args:
      --key={SECRET}
      kind: Pod
      Exit Code:    99
{state}    Limits:
      memory:          2Gi
      nvidia.com/gpu:  1
    Environment:
      TOKEN:  {SECRET}
      CERT:   first line

Error: {SECRET}
{XID_79}    Mounts:
      /data from data (rw)
Conditions:
  Type           Status
  PodScheduled   {node != "<none>"}
  Ready          {status == "Running"}
Volumes:
  config:
    Type:      ConfigMap (a volume populated by a ConfigMap)
    Name:      settings
QoS Class:     Burstable
Events:
  Type     Reason  Age   From     Message
  ----     ------  ----  ----     -------
{events}"""


def described_node(name="gpu1", allocatable=4, ready="True", capacity=4):
    since = "Wed, 15 Jan 2025 09:00:00 +0000"
    amounts = "  cpu:                64\n  ephemeral-storage:  900Gi\n  memory:             256Gi\n"
    return f"""\
Name:               {name}
Roles:              worker
Labels:             akash.network=true
                    akash.network/capabilities.gpu.vendor.nvidia.model.a100=4
                    kubernetes.io/hostname={name}
Annotations:        volumes.kubernetes.io/controller-managed-attach-detach: true
Taints:             <none>
Unschedulable:      false
Lease:
  HolderIdentity:  {name}
Conditions:
  Type   Status  LastHeartbeatTime                 LastTransitionTime                Reason
  ----   ------  -----------------                 ------------------                ------
  Ready  {ready}    {since}   {since}   Kubelet
Capacity:
{amounts}  nvidia.com/gpu:     {capacity}
  pods:               110
Allocatable:
{amounts}  nvidia.com/gpu:     {allocatable}
  pods:               110
System Info:
  Kernel Version:  6.8.0
Non-terminated Pods:          (1 in total)
  Namespace    Name      CPU Requests  CPU Limits  Memory Requests  Memory Limits  Age
  ---------    ----      ------------  ----------  ---------------  -------------  ---
  kube-system  proxy-x   250m (0%)     0 (0%)      0 (0%)           0 (0%)         9d
Allocated resources:
  (Total limits may be over 100 percent, i.e., overcommitted.)
  Resource           Requests    Limits
  --------           --------    ------
  cpu                8250m (12%) 8 (12%)
  nvidia.com/gpu     2           2
Events:              <none>
"""


def offered(name="gpu1", gpus=4, free=4):
    amounts = {"cpu": 64000, "gpu": gpus, "memory": 256 * 2**30, "storage_ephemeral": 900 * 2**30}
    return {"name": name, "allocatable": amounts, "available": amounts | {"gpu": free}}


def status(*nodes):
    return json.dumps({"cluster": {"inventory": {"available": {"nodes": nodes}}}}, indent=2) + "\n"


def get_status(gpus, allocated, models):
    def pair(total, used):
        return {"allocatable": {"string": str(total)}, "allocated": {"string": str(used)}}

    info = {"info": [{"name": "a100", "memorySize": "80Gi"}] * models} if models else {}
    resources = {
        "cpu": {"quantity": pair(64, "250m")},
        "gpu": {"quantity": pair(gpus, allocated), **info},
        "ephemeralStorage": pair("900Gi", 0),
    }
    nodes = [{"name": "gpu1", "resources": resources, "capabilities": {"storageClasses": ["b"]}}]
    return json.dumps({"cluster": {"leases": {}, "inventory": {"cluster": {"nodes": nodes}}}})


def event(reason, message, name="web-0", namespace="lease1"):
    about = {"kind": "Pod", "namespace": namespace, "name": name}
    return kube("Event", "e", type="Warning", reason=reason, message=message, involvedObject=about)


def lease_event(reason, note, type="Warning"):
    about = {"kind": "Pod", "namespace": LEASE, "name": "db-0"}
    return json.dumps({"type": type, "reason": reason, "note": note, "object": about}, indent=2)


def provider_info(cpu, gpu):
    return f"""\
PROVIDER INFO
"hostname"       "address"
"p.example.com"  "akash1provider"

Total/Allocatable/Used (t/a/u) per node:
"name"  "cpu(t/a/u)"  "gpu(t/a/u)"  "mem(t/a/u GiB)"  "ephemeral(t/a/u GiB)"
"gpu1"  "{cpu}"  "{gpu}"  "256/200.5/55.5"  "900/900/0"

PENDING TOTAL:
"cpu(cores)"  "gpu"  "mem(GiB)"  "ephemeral(GiB)"  "beta1(GiB)"  "beta2(GiB)"  "beta3(GiB)"
2             1      4           0                 0             0             0
"""


def helm_list(version, state="deployed"):
    return (
        "NAME          \tNAMESPACE     \tREVISION\tUPDATED\tSTATUS\tCHART\tAPP VERSION\n"
        f"akash-provider\takash-services\t7       \t2025-01-02 10:00:00.12 +0000 UTC\t{state}\t"
        f"provider-9.1.0\t{version}\n"
    )


def provider_error(message, fields=""):
    return f"E[2025-01-15|11:00:00.000] {message:44} cmp=provider {fields}\n"


SMI = f"""\
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4     |
|===============================+======================+======================|
|   0  NVIDIA A100-PCIE    On   | 00000000:17:00.0 Off |                    0 |
| N/A   31C    P0    35W / 250W |      0MiB / 40960MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+

+-----------------------------------------------------------------------------+
| Processes:                                                                  |
|    0   N/A  N/A      4242      C   {SECRET}                     512MiB |
+-----------------------------------------------------------------------------+
"""
RUNNING = "    State:          Running\n      Started:      Wed, 15 Jan 2025 12:55:04 +0100\n"
KILLED = """\
    Last State:     Terminated
      Reason:       Error
      Exit Code:    137
      Started:      Wed, 15 Jan 2025 12:10:09 +0100
      Finished:     Wed, 15 Jan 2025 12:55:03 +0100
"""
CRASHING = f"""\
    State:          Waiting
      Reason:       CrashLoopBackOff
    Last State:     Terminated
      Reason:       Error
      Message:      Traceback {SECRET}
panic: {SECRET}

      Exit Code:    1
    Restart Count:  9
"""
CREATING = "    State:          Waiting\n      Reason:       ContainerCreating\n"
NO_NETWORK = "Failed to create pod sandbox: failed to setup network for sandbox: plugin failed"
NO_RUNTIME = 'Failed to create pod sandbox: no runtime for "nvidia" is configured'
STUCK = {"name": "web", "state": {"waiting": {"reason": "ContainerCreating"}}}
PODS_HEADING = "NAME                   READY   STATUS    RESTARTS   AGE\n"
EXITED, CANNOT_START, IMPOSSIBLE = (
    {"service-exited"},
    {"service-cannot-start"},
    {"count-impossible"},
)
ERROR, CRASHED, NO_GPUS = {"logged-error"}, {"program-crashed"}, {"gpus-not-allocatable"}
SOUND = set()
PLUGIN_STARTS = "I0115 11:00:00.000001       1 main.go:178] Starting FS watcher.\n"

CASES = {
    "pod-sound": Case(described_pod(RUNNING + "    Restart Count:  0\n"), SOUND),
    "pod-killed": Case(described_pod(RUNNING + KILLED), EXITED, "memory limit of 2Gi"),
    "pod-crashing": Case(described_pod(CRASHING), EXITED, "exit code 1 .* crash loop"),
    "pod-without-a-sandbox": Case(
        described_pod(
            CREATING,
            "Pending",
            events=f"  Warning  FailedCreatePodSandBox  9s (x4 over 2m)  kubelet  {NO_NETWORK}\n",
        ),
        CANNOT_START,
        "network plugin fails",
    ),
    "pod-creating": Case(described_pod(CREATING, "Pending"), {"pod-not-ready"}, "describe pod api"),
    "pod-unplaced": Case(described_pod("", "Pending", "<none>"), CANNOT_START, "unschedulable"),
    "two-pods": Case(
        described_pod(RUNNING) + "\n\n" + described_pod(CRASHING, name="db"), EXITED, "db has"
    ),
    "grep-last-state": Case(
        f"$ kubectl -n $ns describe pods | grep -B2 -A4 'Last State:'\n{RUNNING}{KILLED}",
        EXITED,
        "exit code 137 .* probably at the memory limit",
    ),
    "grep-beside-a-table": Case(
        f"{RUNNING}{KILLED}$ kubectl get pods\nllm-0   1/1   Running   1 (5m ago)   2h\n",
        EXITED,
        "^llm has stopped once.* 137 ",
    ),
    "grep-without-the-state": Case(
        "Last State: Terminated\n  Reason: OOMKilled\n  Exit Code: 137\nReady: True\n"
        "Restart Count: 12\n",
        EXITED,
        "has stopped 12 times",
    ),
    "grep-two-containers": Case(f"{RUNNING}--\n{RUNNING}{KILLED}", EXITED, "137"),
    "grep-exit-code": Case("Reason: OOMKilled\nExit Code: 137\n", EXITED, "ran out of memory"),
    "grep-restart-count": Case("    Restart Count:  3\n", EXITED, "3 times.*get pods -A"),
    "node-sound": Case(described_node(), SOUND),
    "node-short": Case(described_node("a") + described_node("b", 3), NO_GPUS, "b should have"),
    "node-down": Case(described_node(ready="Unknown"), {"node-down"}, "since 2025-01-15T09"),
    "node-without-its-plugin": Case(described_node(allocatable=0, capacity=0), NO_GPUS, "log"),
    "grep-gpus": Case(
        "$ kubectl describe node gpu7 | grep nvidia.com/gpu\n"
        "  nvidia.com/gpu:     8\n  nvidia.com/gpu:     7\n  nvidia.com/gpu     5     5\n",
        NO_GPUS,
        "gpu7 should have at least 8",
    ),
    "node-yaml-part": Case(
        '  allocatable:\n    cpu: "64"\n    nvidia.com/gpu: "1"\n'
        '  capacity:\n    cpu: "64"\n    nvidia.com/gpu: "2"\n',
        NO_GPUS,
        "at least 2 GPUs, and has 1",
    ),
    "node-yaml-without-its-kind": Case(
        "metadata:\n  labels:\n    nvidia.com/gpu.present: 'true'\n  name: gpu3\n".replace("'", '"')
        + 'status:\n  allocatable:\n    nvidia.com/gpu: "0"\n',
        NO_GPUS,
        "gpu3 should",
    ),
    "node-json-part": Case(
        json.dumps(
            {"allocatable": {"amd.com/gpu": "1"}, "capacity": {"amd.com/gpu": "2"}}, indent=2
        ),
        NO_GPUS,
    ),
    "nodes-table": Case(
        "NAME   STATUS     ROLES    AGE   VERSION\ngpu1   Ready      <none>   9d    v1.30.4\n"
        "gpu2   NotReady   <none>   9d    v1.30.4\n",
        {"node-down"},
        "gpu2 is not Ready",
    ),
    "table-sound": Case(PODS_HEADING + "web-5c7f9d8b6-abcde   1/1     Running   0   4d2h\n", SOUND),
    "table-grepped": Case(
        f"{LEASE}   db-0   0/1   OOMKilled   4 (20s ago)   9m\n", EXITED, "memory"
    ),
    "table-no-image": Case(
        PODS_HEADING + "web-0   0/1   ImagePullBackOff   0   1m\n", CANNOT_START, "pulled"
    ),
    "table-pending": Case(PODS_HEADING + "web-0   0/1   Pending   0   3h\n", {"pod-not-ready"}),
    "table-storm": Case(
        "".join(
            f"{LEASE} llm-5c7f9d8b6-b{n:04} 0/1 UnexpectedAdmissionError 0 {n}s <none> gpu1\n"
            for n in range(40)
        ),
        EXITED | {"pods-rejected"},
        "rejected",
    ),
    "table-of-the-provider": Case(
        PODS_HEADING + "akash-provider-0   0/1   CrashLoopBackOff   12 (1m ago)   2d\n"
        "operator-inventory-5c7f9d8b66-abcde   1/1   Running   1 (9d ago)   20d\n",
        {"provider-down"},
    ),
    "table-of-the-system": Case(
        "$ kubectl -n nvidia-device-plugin get pods\n"
        f"{PODS_HEADING}nvdp-nvidia-device-plugin-abcde   0/1   CrashLoopBackOff   7   1h\n",
        {"pod-not-ready"},
        "-n nvidia-device-plugin logs nvdp",
    ),
    "events-wide": Case(
        "NAMESPACE   LAST SEEN   TYPE   REASON   OBJECT   SUBOBJECT   SOURCE   MESSAGE\n"
        f"{LEASE}   2m   Warning   Evicted   pod/db-0      kubelet, gpu1   The node was low on "
        "resource: memory.   2m   1   db-0.17a\n",
        EXITED,
        "ran low on memory",
    ),
    "events-long-over": Case(
        "9m   Warning   FailedScheduling   pod/db-0   0/2 nodes are available: 2 Insufficient cpu\n"
        f"8m   Normal   Scheduled   pod/db-0   Successfully assigned {LEASE}/db-0 to gpu1\n",
        SOUND,
    ),
    "events-of-a-probe": Case(
        f"5s (x9 over 3m)   Warning   Unhealthy   Pod/db-0   Readiness probe failed: {SECRET}\n",
        ERROR,
        "pod/db-0.*Readiness probe failed",
    ),
    "events-alone": Case(
        listed(event("FailedScheduling", "0/1 nodes are available: 1 Insufficient nvidia.com/gpu")),
        CANNOT_START,
        "too few free GPUs",
    ),
    "events-beside-pods": Case(
        listed(
            pod("web-0", phase="Pending", containerStatuses=[STUCK]),
            event("FailedCreatePodSandBox", NO_RUNTIME),
        ),
        CANNOT_START,
        "no nvidia runtime.*nvidia-ctk",
    ),
    "lease-events": Case(
        lease_event("Started", "Started container db", "Normal")
        + lease_event("BackOff", "Back-off restarting failed container db"),
        EXITED,
    ),
    "lease-status": Case(
        json.dumps({"services": {"db": {"available": 0, "total": 2}}}), {"service-short"}, "0 of 2"
    ),
    "grpcurl-sound": Case(get_status(4, 1, 4), SOUND),
    "grpcurl-without-models": Case(get_status(4, 1, 0), {"gpu-info-missing"}),
    "grpcurl-overdrawn": Case(get_status(3, 4, 3), {"count-clamped"}, "-1 GPU"),
    "grpcurl-empty": Case('{"cluster": {"inventory": {"cluster": {}}}}', {"nothing-offered"}),
    "provider-info-sound": Case(provider_info("64/38.575/25.425", "4/1/3"), SOUND),
    "provider-info-with-a-ghost": Case(
        provider_info("64/60/4", "4/0/4") + "\nACTIVE TOTAL:\n2   1   4   0   0   0   0\n",
        {"ghost-capacity"},
        "not offer 2 GPU",
    ),
    "provider-info-wrapped": Case(
        provider_info("64/60/4", "3/18446744073709552000/-18446744073709552000"), IMPOSSIBLE, "gpu1"
    ),
    "provider-info-of-old": Case(
        "type       cpu   gpu                   ram   ephemeral  persistent\n"
        "used       2     1                     4     10         0\n"
        "node       30.5  1.8446744073709552e+19  100   800        N/A\n",
        IMPOSSIBLE,
    ),
    "helm-list": Case(helm_list("0.6.2"), {"release-faults"}, "v0.6.2 .*fixed in v0.10.6"),
    "helm-failed": Case(
        helm_list("9.0.0", "failed"), ERROR | {"release-unknown"}, "helm history akash-provider"
    ),
    "images": Case(
        "NAME    IMAGE\noperator-inventory-5c7f9d8b66-abcde   example.com/akash/provider:0.5.11\n",
        {"release-faults"},
        "counts a node's GPUs only once",
    ),
    "one-node-sound": Case(json.dumps(offered(free=1)), SOUND),
    "one-node": Case(json.dumps(offered(free=WRAPPED), indent=2), IMPOSSIBLE, "gpu1.* -1 GPU"),
    "nodes-without-brackets": Case(
        json.dumps([offered("a"), offered("b", free=WRAPPED)], indent=2)[1:-1], IMPOSSIBLE, "For b,"
    ),
    "nodes-with-sorted-keys": Case(
        json.dumps([offered("a", free=WRAPPED), offered("b")], sort_keys=True), IMPOSSIBLE, "For a,"
    ),
    "nodes-as-yaml": Case(yaml.safe_dump([offered(free=WRAPPED)]), IMPOSSIBLE, "For gpu1,"),
    "bare-figure": Case(f'"gpu":{WRAPPED}\n', IMPOSSIBLE, "-1 GPU"),
    "providers-snapshot": Case(
        "D[2025-01-15|11:00:00.000] cluster resources dump="
        + json.dumps({"nodes": [offered(free=WRAPPED)]})
        + " module=provider-cluster\n",
        IMPOSSIBLE,
    ),
    "unknown-lease": Case(
        provider_error("closing bid", f'order={ORDER} err="failed: unknown lease for bid"'),
        {"bid-not-closed"},
        "had closed it already",
    ),
    "unknown-lease-broadcast": Case(
        "Jan  5 11:00:00 host run.sh[77]: "
        + provider_error("transaction broadcast failed", 'err="index: 0: unknown lease for bid"'),
        ERROR,
        "a bid that had no lease",
    ),
    "one-failed-bid": Case(
        "2025-01-15T11:00:00+0000 host provider-services[7]: "
        + provider_error("bid failed", f'order={ORDER} err="insufficient funds"'),
        {"bids-failing"},
        "wallet is empty",
    ),
    "manifest-refused": Case(
        provider_error("applying deployment", f'lease={ORDER}/p err="is invalid: \\"{SECRET}\\""'),
        ERROR,
        "lease 77.*applying deployment: is invalid",
    ),
    "lease-given-up": Case(
        provider_error("deployment failed.  closing lease.", f"lease={ORDER}/akash1p").replace(
            "2025", "2021"
        ),
        {"lease-given-up"},
    ),
    "wrapped-by-a-terminal": Case(
        re.sub(
            "(.{64})",
            "\\1\n",
            provider_error("bid failed", f'order={ORDER} err="no gas for it: insufficient funds"'),
        ),
        {"bids-failing"},
        "wallet is empty",
    ),
    "provider-gives-up": Case(
        "9:00AM INF starting provider service\nError: post failed: dial tcp 192.0.2.1:26657\n",
        CRASHED,
        "provider crashed.*RPC node",
    ),
    "operator-sound": Case('INFO\tnodes.node.monitor\tstarted\t{"node": "gpu1"}\n', SOUND),
    "operator-error": Case(
        'ERROR\tnodes.node.monitor\tunable to query gpu\t{"node": "gpu1", "error": "no route"}\n',
        ERROR,
        "for node gpu1.*no route.*models may be missing",
    ),
    "operator-panic": Case(
        "panic: runtime error: invalid memory address or nil pointer dereference\n\n"
        "goroutine 9 [running]:\n"
        "github.com/akash-network/provider/operator/inventory.(*nodeDiscovery).monitor(0xc0)\n"
        "\t/go/src/operator/inventory/node-discovery.go:530 +0x1d\n",
        CRASHED,
        "inventory operator crashed.*nil pointer",
    ),
    "plugin-sound": Case(PLUGIN_STARTS, SOUND),
    "plugin-withdraws": Case(
        f"I0115 11:00:00.000001   1 health.go:185] XidCriticalError: Xid=94 on Device={CARD}; "
        "marking device as unhealthy.\n",
        {"gpus-withdrawn"},
        f"{CARD} unhealthy after Xid 94",
    ),
    "plugin-from-the-nodes-disk": Case(
        "2025-01-15T19:00:00.1+08:00 stderr F E0115 11:00:00.1   1 factory.go:88] Failed to "
        "initialize NVML: ERROR_LIBRARY_NOT_FOUND\n",
        ERROR,
        "cannot reach the driver",
    ),
    "plugin-without-a-driver": Case(
        PLUGIN_STARTS
        + "E0115 11:00:00.1   1 factory.go:115] Incompatible platform detected\n"
        + "I0115 11:00:00.2   1 main.go:287] No devices found. Waiting indefinitely.\n",
        ERROR,
        "runtimeClassName",
    ),
    "no-gpus-beside-nvidia-smi": Case(
        status(offered(gpus=0, free=0)) + SMI, NO_GPUS, "shows 1 GPU"
    ),
    "one-card-listed-twice": Case(
        f"{SMI}$ nvidia-smi -L\nGPU 0: NVIDIA A100 (UUID: {CARD})\n"
        + status(offered(gpus=1, free=1)),
        SOUND,
    ),
    "nvidia-smi-query": Case(
        "$ nvidia-smi --query-gpu=pci.bus_id,ecc.errors.uncorrected.volatile.total "
        "--format=csv,noheader\n00000000:3B:00.0, 5\n",
        {"gpu-notice"},
        "ECC",
    ),
    "gpus-beside-nvidia-smi": Case(SMI + status(offered("cpu1", 0, 0), offered()), SOUND),
    "one-node-of-two-described": Case(described_node() + status(offered(), offered("gpu2")), SOUND),
    "one-node-of-two-offered": Case(
        described_node() + described_node("gpu2") + json.dumps(offered()), SOUND
    ),
    "grepped-node-beside-status": Case(
        "Capacity:\n  nvidia.com/gpu:  4\nAllocatable:\n  nvidia.com/gpu:  4\n"
        + status(offered(gpus=0, free=0)),
        {"gpu-count-stale"},
        "counts 0 GPUs on gpu1",
    ),
}
