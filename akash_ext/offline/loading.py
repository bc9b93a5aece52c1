"""Loads the contents of saved files as one cluster's facts. A source without a file is absent."""

from msgspec.structs import replace

from akash_ext.api.facts import (
    NOTHING,
    UNNAMED_NODE,
    Bidding,
    Inventory,
    Node,
    OfferedNode,
    Paste,
    Pod,
    ProviderStatus,
)
from akash_ext.errors import InputError
from akash_ext.kube.store import Store
from akash_ext.offline.bundle import restore
from akash_ext.offline.merging import Saved, with_fallback
from akash_ext.offline.pod_facts import all_pods, other_warnings
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.kubernetes.pod_events import with_oom_kills
from akash_ext.sources.kubernetes.pods import is_system
from akash_ext.sources.provider.log_lines import MAX_UNREAD_LINES, NOT_UNDERSTOOD
from akash_ext.sources.world import World


def load(saved: Saved, world: World, store: Store) -> None:
    if saved.bundle:
        if len(saved.kinds) > 1:
            raise InputError("a bundle is a whole cluster; check it without other input")
        return restore(saved.bundle, world, store)
    status, inventory = _status(saved), _inventory(saved)
    pods = all_pods(saved, world.cluster.provider_namespace)
    pods = [with_oom_kills(pod, saved.report, saved.now) for pod in pods]
    leases = _leases(saved, pods, world.cluster.provider_namespace)
    world.replace_leases(leases)
    for node in _nodes(saved, pods, status):
        world.put_node(node)
    for pod in (*pods, *_placeholder_pods(saved, pods)):
        world.put_pod(pod)
    for beat in saved.heartbeats:
        world.put_heartbeat(beat)
    if saved.report:
        world.put_node(Node(name=None))
        world.put_report("", saved.report)
    for warning in other_warnings(saved, pods):
        saved.add_error(warning)
    tenants = {lease.name for lease in leases}
    world.update(
        status=status,
        inventory=inventory,
        storage_classes=saved.storage_classes,
        orders=tuple(saved.orders.values()),
        bidding=saved.bidding,
        paste=Paste(
            partial=tuple(sorted(saved.partial)),
            errors=tuple(saved.errors.values()),
            versions=saved.versions,
            replicas=saved.replicas,
            system_pods=tuple(pod for pod in pods if pod.namespace not in tenants),
            torn_down=tuple(saved.torn_down),
        ),
    )
    for source in saved.sources:
        world.set_source(source, "ok")
    if saved.order_lines >= MAX_UNREAD_LINES and not saved.orders and saved.bidding == Bidding():
        world.update(log_not_understood=True)
        world.set_source("provider-log", "unknown", NOT_UNDERSTOOD)


def _status(saved: Saved) -> ProviderStatus | None:
    """Joins the fragments of `/status`, and picks one snapshot.

    A support thread shows `/status` before and after the fix, so one with a wrapped count wins.
    """
    pieces = [each.status for each in saved.statuses if not each.whole]
    candidates = [each.status for each in saved.statuses if each.whole]
    joined = _joined(pieces) if pieces else None
    best = max([*reversed(candidates), *filter(None, [joined])], key=_has_wrapped, default=None)
    if best and best is joined:
        saved.partial.add("provider")
        last = saved.statuses[-1]
        if not (last.has_reservations and best == last.status):
            saved.partial.add("reservations")
    kept = set(best.nodes if best else ())
    for each in saved.statuses:
        if each.status != best and (each.whole or not kept >= set(each.status.nodes)):
            saved.unread.append(each.if_superseded)
    return best


def _joined(pieces: list[ProviderStatus]) -> ProviderStatus:
    nodes: dict[object, OfferedNode] = {}
    for node in (node for piece in pieces for node in piece.nodes):
        known = nodes.get(key := node.name or node)
        nodes[key] = known if known and _is_wrapped(known) and not _is_wrapped(node) else node
    return replace(pieces[-1], nodes=tuple(nodes.values()))


def _has_wrapped(status: ProviderStatus) -> bool:
    return any(map(_is_wrapped, status.nodes))


def _is_wrapped(node: OfferedNode) -> bool:
    return any(map(node.is_impossible, NOTHING.as_dict()))


def _inventory(saved: Saved) -> Inventory | None:
    """Picks one inventory: the last that is overcommitted, else the last."""
    newest_first = (inventory for inventory, _ in reversed(saved.inventories))
    best = max(newest_first, key=_is_overcommitted, default=None)
    saved.unread += (note for inventory, note in saved.inventories if inventory != best)
    return best


def _is_overcommitted(inventory: Inventory) -> bool:
    return not all(node.allocated.fits_in(node.allocatable) for node in inventory.nodes)


def _leases(saved: Saved, pods: list[Pod], provider_namespace: str) -> list[Namespace]:
    """Returns the lease namespaces.

    A pod without its Namespace object is a tenant's if it has a service label. If no pod has one,
    every pod that is not a system pod is a tenant's.
    """
    tenant_pods = [pod for pod in pods if pod.service] or [
        pod
        for pod in pods
        if pod.namespace != provider_namespace
        and not is_system(pod.namespace, pod.name, pod.controller_kind, pod.image)
    ]
    missing = {pod.namespace for pod in tenant_pods} - saved.namespaces.keys()
    known = [namespace for namespace in saved.namespaces.values() if namespace.lease]
    return [*known, *(Namespace(name=name) for name in sorted(missing))]


def _nodes(saved: Saved, pods: list[Pod], status: ProviderStatus | None) -> list[Node]:
    """Returns the nodes, including those known only from a rejected pod or an agent report."""
    rejecting = (pod.node for pod in pods if pod.reason == "UnexpectedAdmissionError")
    nodes = {
        name: Node(name=name) for name in (*rejecting, *(b.node for b in saved.heartbeats)) if name
    }
    only = status.nodes[0].name if status and len(status.nodes) == 1 else None
    # Of two descriptions the one with fewer GPUs wins, so sort it last.
    for node in sorted(saved.described_nodes, key=lambda n: -(n.allocatable or NOTHING).gpu):
        name = only if only and node.name == UNNAMED_NODE else node.name or ""
        nodes[name] = with_fallback(replace(_ready_unless_stated(node), name=name), nodes.get(name))
    for node in saved.nodes:
        nodes[node.name or ""] = _ready_unless_stated(node)
    return list(nodes.values())


def _ready_unless_stated(node: Node) -> Node:
    # A node that is truncated above its conditions is not known to be down.
    return replace(node, ready=node.ready or "Ready" not in node.conditions)


def _placeholder_pods(saved: Saved, pods: list[Pod]) -> list[Pod]:
    """Returns a pod per described node, with the allocated resources that no known pod has."""
    rest = dict(saved.allocated)
    for pod in pods:
        if pod.node in rest and not pod.ended:
            rest[pod.node] -= pod.requests
    return [
        Pod(namespace="", name="others", uid=node, service="?", node=node, requests=left.floored())
        for node, left in rest.items()
    ]
