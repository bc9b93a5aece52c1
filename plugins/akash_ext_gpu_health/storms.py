"""Pods that the kubelet refuses because it cannot query the GPUs. This needs no agent."""

import re
from datetime import datetime, timedelta

from akash_ext import Node, Pod
from akash_ext_gpu_health.memory import NodeMemory, Storm
from akash_ext_gpu_health.settings import Settings

_ABOUT_GPUS = re.compile(r"GPU is lost|nvml", re.IGNORECASE)
_QUERY = "GetPreferredAllocation"
# A device plugin that is restarting, or a driver in mid-upgrade, says nothing about the cards.
# Nor does running out of MIG slices or time slices, which the plugin hands out without a query.
_SET_UP = re.compile(
    r"code = (Unavailable|Canceled|Unimplemented)|version.mismatch|driver.not.loaded"
    r"|library.not.found|uninitialized|insufficient.permissions|no_permission"
    r"|not enough available devices",
    re.IGNORECASE,
)


def says_gpu_query_failed(pod: Pod) -> bool:
    message = pod.message or ""
    about_gpus = _ABOUT_GPUS.search(message) or (_QUERY in message and pod.requests.gpu)
    return bool(about_gpus) and not _SET_UP.search(message)


def rejections_that_count(record: NodeMemory, node: Node) -> list[tuple[Pod, datetime]]:
    """Those since the node booted and since `clear-fault`, each with its time."""
    ended = max(filter(None, (record.boot.began, node.cleared_at)), default=None)
    # Where no reboot has been seen, turning Ready is the best sign of the last one.
    ready = node.ready_since if node.ready and not record.boot.began else None
    dated = [(pod, pod.created_at) for pod in node.rejections if pod.created_at]
    return [
        (pod, at) for pod, at in dated if not (ended and at <= ended) and not (ready and at < ready)
    ]


def note_storm(record: NodeMemory, node: Node, settings: Settings, now: datetime) -> None:
    boot = record.boot
    if boot.storm:
        return
    # They are remembered because a StatefulSet deletes each dead pod before it makes the next.
    seen = boot.rejections | {
        pod.uid: at for pod, at in rejections_that_count(record, node) if says_gpu_query_failed(pod)
    }
    horizon = now - timedelta(seconds=settings.storm_seconds)
    boot.rejections = {uid: at for uid, at in sorted(seen.items()) if at > horizon}
    if len(boot.rejections) >= settings.storm_pods:
        boot.storm, boot.rejections = Storm(since=min(boot.rejections.values())), {}
