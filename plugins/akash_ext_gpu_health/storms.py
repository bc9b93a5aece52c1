"""Detects storms: pods that the kubelet rejects because its GPU query fails. Needs no agent."""

import re
from datetime import datetime, timedelta
from itertools import islice

from akash_ext import Cluster, Node, Pod
from akash_ext_gpu_health.memory import NodeMemory, Storm
from akash_ext_gpu_health.settings import Settings

# After this long without a new rejection, a storm no longer cordons an uncordoned node.
UNTESTED_AFTER = timedelta(days=1)
_MANY_NODES = 3
# The kubelet's message may include pod and container names, which a tenant chooses. So match only
# what no such name can contain (a space or a capital letter), and ignore quoted text.
_ABOUT_GPUS = re.compile(r"GPU is lost|NVML|\bnvml\.[A-Z]")
_QUERY = "GetPreferredAllocation"
_QUOTED = re.compile(r'"[^"]*"')
# These errors say nothing about the cards: a device plugin that is restarting, a driver in
# mid-upgrade, or running out of MIG or time slices, which are allocated without a query.
_SETUP_ERROR = re.compile(
    r"code = (Unavailable|Canceled|Unimplemented)|version.mismatch|driver.not.loaded"
    r"|library.not.found|uninitialized|insufficient.permissions|no_permission"
    r"|not enough available devices",
    re.IGNORECASE,
)


def says_gpu_query_failed(pod: Pod) -> bool:
    message = _QUOTED.sub("", pod.message or "")
    about_gpus = _ABOUT_GPUS.search(message) or (_QUERY in message and pod.requests.gpu)
    return bool(about_gpus) and not _SETUP_ERROR.search(message)


def rejections_that_count(record: NodeMemory, node: Node) -> list[tuple[Pod, datetime]]:
    """Returns the rejected pods since the boot, `clear-fault` and the last storm, with times."""
    ends = (record.boot.began, record.boot.old_pods_until, node.cleared_at)
    ended = max(filter(None, ends), default=None)
    # Where no reboot has been seen, turning Ready is the best sign of the last one.
    ready = node.ready_since if node.ready and not record.boot.began else None
    dated = [(pod, pod.created_at) for pod in node.rejections if pod.created_at]
    return [
        (pod, at) for pod, at in dated if not (ended and at <= ended) and not (ready and at < ready)
    ]


def update_storm(
    record: NodeMemory, node: Node, cluster: Cluster, settings: Settings, now: datetime
) -> None:
    """Starts a storm, updates it, or ends it once the node admits GPU pods again."""
    boot = record.boot
    failed = [(p, at) for p, at in rejections_that_count(record, node) if says_gpu_query_failed(p)]
    horizon = now - timedelta(seconds=settings.storm_seconds)
    if not boot.storm:
        # Rejections are remembered because a StatefulSet deletes each dead pod before its next one.
        seen = boot.rejections | {pod.uid: at for pod, at in failed}
        boot.rejections = {uid: at for uid, at in sorted(seen.items()) if at > horizon}
        if len(boot.rejections) < settings.storm_pods:
            return
        boot.storm, boot.rejections = Storm(since=min(boot.rejections.values())), {}
    storm, gpu_pods = boot.storm, [pod for pod in node.lease_pods if pod.requests.gpu]
    newest = max(((at, pod.uid) for pod, at in failed), default=None)
    is_new = newest and newest > (storm.last_at or storm.since, storm.last_pod)
    if is_new or not storm.seen_at:
        storm.last_at, storm.last_pod = newest or (storm.since, "")
        storm.seen_at, storm.bound = now, sorted(pod.uid for pod in gpu_pods)
        storm.common, storm.is_untested = _many_reject(cluster, horizon), False
    if not node.held and now >= storm.seen_at + UNTESTED_AFTER:
        storm.is_untested = True
        record.forget_fault(storm.fault_id)
    if any(_came_after(pod, storm) for pod in gpu_pods):
        boot.storm, boot.old_pods_until = None, storm.last_at
        record.forget_fault(storm.fault_id)


def _came_after(pod: Pod, storm: Storm) -> bool:
    """Returns whether the kubelet has admitted the pod since the storm's last rejection."""
    newer = pod.created_at and storm.last_at and pod.created_at >= storm.last_at
    return pod.admitted and bool(pod.uid not in storm.bound or newer)


def _many_reject(cluster: Cluster, horizon: datetime) -> bool:
    with_gpus = [node for node in cluster.nodes.values() if node.rejections or _has_gpus(node)]
    rejecting = (node for node in with_gpus if _is_rejecting(node, horizon))
    many = min(_MANY_NODES, max(2, len(with_gpus)))
    return len(list(islice(rejecting, many))) == many


def _has_gpus(node: Node) -> bool:
    return node.held or bool(node.capacity and node.capacity.gpu)


def _is_rejecting(node: Node, horizon: datetime) -> bool:
    """Returns whether the node's last GPU admission was recent and failed on the GPU query."""
    newest = node.rejections[0] if node.rejections else None
    if not newest or not (at := newest.created_at) or at <= horizon:
        return False
    admitted = (p.created_at for p in node.lease_pods if p.requests.gpu and p.admitted)
    return says_gpu_query_failed(newest) and not any(made and made > at for made in admitted)
