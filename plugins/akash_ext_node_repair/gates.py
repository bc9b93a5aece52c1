"""The conditions for a reboot. Each function yields the gates that refuse, as name and reason."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Cluster, Node, Pod, format_duration, listed
from akash_ext_node_repair.settings import Settings

Gates = Iterator[tuple[str, str]]
_ROLE = "node-role.kubernetes.io/"
_CEPH_DAEMON = re.compile(r"rook-ceph-(mon|osd|mgr|mds|rgw)-")


class Survey:
    """Facts about the whole cluster, computed once and shared by every failed node's gates."""

    def __init__(self, cluster: Cluster) -> None:
        nodes = cluster.nodes
        self.not_ready = [name for name, node in nodes.items() if not node.ready]
        self.due_for_replacement = {f.node for f in cluster.findings if f.impact.needs_replacement}
        self.quorums = (
            _members(cluster, "kube-apiserver", "control-plane", "master"),
            _members(cluster, "etcd", "etcd"),
        )
        self.ready_controllers = {
            name
            for name, node in nodes.items()
            if node.ready and any(pod.ready for pod in _controllers(node))
        }


def preconditions(node: Node, cluster: Cluster, busy: list[str]) -> Gates:
    """Checks the gates that nobody can override. `busy` has the other nodes under repair."""
    agent = node.agent
    if "reboot-node" not in cluster.allowed_actions:
        yield "allowed", "reboot-node is not in actions.allow"
    elif not agent or agent.silent or not node.boot_id or agent.boot_id != node.boot_id:
        yield "agent", "no agent reports from the node"
    elif not agent.can_reboot:
        yield "agent", "the node's agent has no reboot command, or is not allowed to use it"
    if cluster.paused:
        yield "paused", "akash-ext is paused"
    if node.maintenance_until:
        yield "maintenance", "the node is under maintenance"
    if busy:
        yield "one-at-a-time", f"{listed(busy)} is being repaired"


def safety_gates(
    node: Node,
    cluster: Cluster,
    survey: Survey,
    settings: Settings,
    since: datetime,
    reboot_at: datetime,
) -> Gates:
    """Checks the gates that `akash-ext repair` overrides. `since` is when the fault began."""
    if node.unschedulable and not (node.held and node.hold and node.hold.kind == "cordon"):
        yield "cordon", "a person has cordoned the node, so its pods could not start again"
    elif "cordon" not in cluster.allowed_actions:
        yield "cordon", "cordon is not in actions.allow"
    if node.name in survey.due_for_replacement:
        yield "replacement", "a card on the node is due for replacement"
    if node.reboot_order and node.reboot_order.forbids_another(node.boot_id, reboot_at):
        yield "one-attempt", "a reboot was already ordered in this boot or in the last 24 hours"
    if down := survey.not_ready:
        yield "nodes-ready", f"{listed(down)} {'is' if len(down) == 1 else 'are'} not Ready"
    if not settings.is_in_window(reboot_at):
        yield "window", f"it is outside the window {settings.window} UTC"
    hosted = dict(_hosted_services(node, cluster, survey))
    yield from ((name, why) for name, why in hosted.items() if name not in settings.waive)
    # Without the API server, the provider counts a failure against every lease.
    if affected_pods(node, cluster) or ("control-plane" in hosted and cluster.leases):
        yield from _lease_gates(node, cluster, settings, since, reboot_at)


def affected_pods(node: Node, cluster: Cluster) -> list[Pod]:
    """Returns the leases' pods that are on the node, or wait for it."""
    pods = (*node.lease_pods, *cluster.pods_waiting_for(node))
    return [pod for pod in pods if not pod.deleting]


def _lease_gates(
    node: Node, cluster: Cluster, settings: Settings, since: datetime, reboot_at: datetime
) -> Gates:
    shortest = cluster.lease_timeout.shortest_seconds
    if shortest is None or not cluster.knows("provider-workload"):
        yield "lease-timer", "the time after which the provider closes a lease is not known"
    else:
        unstarted = (p.created_at for p in affected_pods(node, cluster) if p.phase == "Pending")
        down_since = min([since, *filter(None, unstarted)])
        timer = timedelta(seconds=shortest)
        needed = settings.deadline + timedelta(seconds=settings.response_seconds)
        if reboot_at - down_since + needed > timer:
            yield (
                "lease-timer",
                f"the provider may close a lease after {format_duration(timer)} of downtime, which "
                f"leaves less than {format_duration(needed)} for the reboot and your response",
            )
    # `check` cannot know whether the controller's alerts work.
    if not cluster.alerts_work and not (cluster.one_pass and cluster.alerts_work is None):
        yield "alerts", "no alert would reach you if the reboot failed"
    if "publish-event" not in cluster.allowed_actions:
        yield "tenant-notice", "publish-event is not in actions.allow, so no tenant is warned"


def _hosted_services(node: Node, cluster: Cluster, survey: Survey) -> Gates:
    if cluster.provider_pod is None:
        yield "provider", "the provider's pod was not found"
    elif cluster.provider_pod.node in (node.name, None):
        yield "provider", "the provider runs on the node, or waits for one"
    if any(_breaks_quorum(node, members) for members in survey.quorums):
        yield "control-plane", "the control plane would have no majority without the node"
    if any("akash-node" in (pod.app, pod.name[:10]) for pod in node.other_pods):
        yield "rpc-node", "an RPC node runs on the node"
    if any(_CEPH_DAEMON.match(pod.name) for pod in node.other_pods):
        yield "ceph", "a Ceph daemon runs on the node"
    if _controllers(node) and not survey.ready_controllers - {node.name}:
        yield "controller", "the only controller of akash-ext runs on the node"


def _members(cluster: Cluster, program: str, *roles: str) -> dict[str, bool]:
    """Returns the nodes that have a role or run the program, and whether each is Ready."""
    return {
        name: each.ready
        for name, each in cluster.nodes.items()
        if any(_ROLE + role in each.labels for role in roles)
        or any(pod.name == f"{program}-{name}" for pod in each.other_pods)
    }


def _breaks_quorum(node: Node, members: dict[str, bool]) -> bool:
    left = sum(ready for name, ready in members.items() if name != node.name)
    return node.name in members and left <= len(members) / 2


def _controllers(node: Node) -> list[Pod]:
    ours = (pod for pod in node.other_pods if pod.app == "akash-ext" and not pod.deleting)
    return [pod for pod in ours if pod.controller_kind == "ReplicaSet"]
