"""Healthy facts with everything filled in. A keyword sets the fact's field of that name."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from akash_ext.api.chain_facts import Chain, ChainLease, Coin, Wallet
from akash_ext.api.facts import (
    NOTHING,
    Exit,
    Inventory,
    InventoryNode,
    LeaseId,
    Node,
    OfferedNode,
    Pod,
    ProviderStatus,
    Reservation,
    Resources,
)
from akash_ext.labels import AKASH

START = datetime(2030, 1, 1, 12, tzinfo=UTC)
"""When a replay begins."""
_DAY_BEFORE = START - timedelta(days=1)
_MODEL_LABEL = f"{AKASH}/capabilities.gpu.vendor.nvidia.model.a100"
_GI = 2**30


def make_node(name: str = "node1", *, gpus: int = 8, **fields: Any) -> Node:
    """Ready for a day, with 64 CPUs and 512Gi, and labelled as the inventory operator would."""
    size = Resources(cpu=64_000, gpu=gpus, memory=512 * _GI, storage=2048 * _GI)
    node = Node(
        name=name,
        uid=f"uid-{name}",
        ready_since=_DAY_BEFORE,
        boot_id="boot-1",
        labels={AKASH: "true"} | ({_MODEL_LABEL: str(gpus)} if gpus else {}),
        conditions={"Ready": "True"},
        capacity=size,
        allocatable=size,
    )
    return replace(node, **fields)


def make_lease_id(**fields: Any) -> LeaseId:
    lease = LeaseId(owner="akash1tenant", dseq=1000, gseq=1, oseq=1, provider="akash1provider")
    return replace(lease, **fields)


def make_pod(name: str = "web-0", *, gpus: int = 0, **fields: Any) -> Pod:
    """Running on `node1` for a day, with 1 CPU and 16Gi. Its service is the start of its name."""
    size = Resources(cpu=1000, gpu=gpus, memory=16 * _GI, storage=10 * _GI)
    namespace, service = fields.get("namespace", "lease1"), name.partition("-")[0]
    pod = Pod(
        namespace=namespace,
        name=name,
        uid=f"uid-{namespace}-{name}",
        service=service,
        node="node1",
        created_at=_DAY_BEFORE,
        controller_kind="ReplicaSet",
        controller_name=f"{service}-1",
        requests=size,
        limits=size,
        required_labels=(AKASH, _MODEL_LABEL) if gpus else (AKASH,),
        container=service,
        running_since=_DAY_BEFORE,
    )
    return replace(pod, **fields)


def make_exit(
    pod: Pod, at: datetime, exit_code: int | None = 137, reason: str = "Error", **fields: Any
) -> Exit:
    """Returns an exit of the pod's container. `Replay.exit` also restarts the pod with it."""
    exit = Exit(
        id=f"{pod.uid}-exit-{pod.restart_count}",
        service=pod.service,
        pod=pod.name,
        at=at,
        container=pod.container,
        node=pod.node,
        exit_code=exit_code,
        reason=reason,
        started_at=pod.running_since,
        finished_at=at,
        restart_count=pod.restart_count,
        limits=pod.limits,
        image=pod.image,
        container_id=pod.container_id,
    )
    return replace(exit, **fields)


def make_chain(**fields: Any) -> Chain:
    """In sync, with 100 AKT in the wallet, a certificate for a year, and no lease or order."""
    chain = Chain(
        height=1_000_000,
        provider=make_lease_id().provider,
        wallet=Wallet(balances={"uakt": 100_000_000}),
        certificate_expires_at=START + timedelta(days=365),
        withdrawal_period=timedelta(hours=1),
    )
    return replace(chain, **fields)


def make_chain_lease(**fields: Any) -> ChainLease:
    """Active at 100 uakt a block, and first read at `START`."""
    lease = ChainLease(
        state="active", price=Coin(100, "uakt"), read_at=START, withdrawn_since=START
    )
    return replace(lease, **fields)


def make_inventory(nodes: Iterable[Node]) -> Inventory:
    """Returns what a correct inventory operator reports for these nodes."""
    return Inventory(
        nodes=tuple(
            InventoryNode(
                name=node.name or "",
                allocatable=node.allocatable or NOTHING,
                allocated=node.requested + node.dead,
                gpu_models=("a100",) * (node.capacity.gpu if node.capacity else 0),
            )
            for node in nodes
            if node.ready and not node.unschedulable
        )
    )


def make_status(
    inventory: Inventory, pending: Iterable[Resources] = (), ghosts: Iterable[Resources] = ()
) -> ProviderStatus:
    """Returns the provider's `/status`. `ghosts` is capacity that it has leaked."""
    pending = tuple(pending)
    free = {node.name: (node.allocatable - node.allocated).floored() for node in inventory.nodes}
    for amounts in (*pending, *ghosts):
        if name := next((name for name, room in free.items() if amounts.fits_in(room)), None):
            free[name] -= amounts
    return ProviderStatus(
        nodes=tuple(
            OfferedNode(name=node.name, allocatable=node.allocatable, available=free[node.name])
            for node in inventory.nodes
        ),
        pending=tuple(Reservation(resources=amounts) for amounts in pending),
    )
