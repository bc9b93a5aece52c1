"""Pods that the kubelet refuses because it cannot query the GPUs. This needs no agent."""

import re
from datetime import datetime, timedelta
from itertools import islice

from akash_ext import Cluster, Node, Pod
from akash_ext_gpu_health.memory import NodeMemory, Storm
from akash_ext_gpu_health.settings import Settings

# A node on which no GPU pod has been tried for so long gets the benefit of the doubt.
FORGOTTEN_AFTER = timedelta(days=1)
_MANY_NODES = 3
# The kubelet may name the pod and its containers, which a tenant chooses. So only what no such
# name can hold counts: a space, a capital letter, and nothing that stands in quotes.
_ABOUT_GPUS = re.compile(r"GPU is lost|NVML|\bnvml\.[A-Z]")
_QUERY = "GetPreferredAllocation"
_QUOTED = re.compile(r'"[^"]*"')
# A device plugin that is restarting, or a driver in mid-upgrade, says nothing about the cards.
# Nor does running out of MIG slices or time slices, which the plugin hands out without a query.
_SET_UP = re.compile(
    r"code = (Unavailable|Canceled|Unimplemented)|version.mismatch|driver.not.loaded"
    r"|library.not.found|uninitialized|insufficient.permissions|no_permission"
    r"|not enough available devices",
    re.IGNORECASE,
)


def says_gpu_query_failed(pod: Pod) -> bool:
    message = _QUOTED.sub("", pod.message or "")
    about_gpus = _ABOUT_GPUS.search(message) or (_QUERY in message and pod.requests.gpu)
    return bool(about_gpus) and not _SET_UP.search(message)


def rejections_that_count(record: NodeMemory, node: Node) -> list[tuple[Pod, datetime]]:
    """Those since the boot, `clear-fault` and the last storm, each with its time."""
    ends = (record.boot.began, record.boot.old_pods_until, node.cleared_at)
    ended = max(filter(None, ends), default=None)
    # Where no reboot has been seen, turning Ready is the best sign of the last one.
    ready = node.ready_since if node.ready and not record.boot.began else None
    dated = [(pod, pod.created_at) for pod in node.rejections if pod.created_at]
    return [
        (pod, at) for pod, at in dated if not (ended and at <= ended) and not (ready and at < ready)
    ]


def note_storm(
    record: NodeMemory, node: Node, cluster: Cluster, settings: Settings, now: datetime
) -> None:
    """Begin a storm, follow it, or end it once the node takes GPU pods again."""
    boot = record.boot
    failed = [(p, at) for p, at in rejections_that_count(record, node) if says_gpu_query_failed(p)]
    horizon = now - timedelta(seconds=settings.storm_seconds)
    if not boot.storm:
        # They are remembered because a StatefulSet deletes each dead pod before it makes the next.
        seen = boot.rejections | {pod.uid: at for pod, at in failed}
        boot.rejections = {uid: at for uid, at in sorted(seen.items()) if at > horizon}
        if len(boot.rejections) < settings.storm_pods:
            return
        boot.storm, boot.rejections = Storm(since=min(boot.rejections.values())), {}
    storm, gpu_pods = boot.storm, [pod for pod in node.lease_pods if pod.requests.gpu]
    newest = max(((at, pod.uid) for pod, at in failed), default=None)
    is_news = newest and newest > (storm.last_at or storm.since, storm.last_pod)
    if is_news or not storm.seen_at:
        storm.last_at, storm.last_pod = newest or (storm.since, "")
        storm.seen_at, storm.bound = now, sorted(pod.uid for pod in gpu_pods)
        storm.common = _many_reject(cluster, horizon)
    untried = not node.held and now >= storm.seen_at + FORGOTTEN_AFTER
    if untried or any(_came_after(pod, storm) for pod in gpu_pods):
        _end_storm(record, storm)


def fault_id(storm: Storm) -> str:
    return f"storm/{storm.since.isoformat()}"


def _came_after(pod: Pod, storm: Storm) -> bool:
    """Whether the kubelet has given it a GPU since the last rejection."""
    newer = pod.created_at and storm.last_at and pod.created_at >= storm.last_at
    return pod.admitted and bool(pod.uid not in storm.bound or newer)


def _end_storm(record: NodeMemory, storm: Storm) -> None:
    """It has passed by itself, so it counts against no hardware."""
    record.boot.storm, record.boot.old_pods_until = None, storm.last_at
    id = fault_id(storm)
    record.strikes = [fault for fault in record.strikes if fault.id != id]
    record.verdicts = {
        device: replacement
        for device, replacement in record.verdicts.items()
        if all(fault.id != id for fault in replacement.strikes)
    }


def _many_reject(cluster: Cluster, horizon: datetime) -> bool:
    with_gpus = [node for node in cluster.nodes.values() if node.rejections or _has_gpus(node)]
    rejecting = (node for node in with_gpus if _is_rejecting(node, horizon))
    many = min(_MANY_NODES, max(2, len(with_gpus)))
    return len(list(islice(rejecting, many))) == many


def _has_gpus(node: Node) -> bool:
    return node.held or bool(node.capacity and node.capacity.gpu)


def _is_rejecting(node: Node, horizon: datetime) -> bool:
    """Its newest rejection is a recent failed query, and no GPU pod has got in since."""
    newest = node.rejections[0] if node.rejections else None
    if not newest or not (at := newest.created_at) or at <= horizon:
        return False
    admitted = (p.created_at for p in node.lease_pods if p.requests.gpu and p.admitted)
    return says_gpu_query_failed(newest) and not any(made and made > at for made in admitted)
