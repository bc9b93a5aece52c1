"""What only the kubelet's Events say: which probe failed, and why a pod has no sandbox or volume.

A cluster can have very many Events, so they are not watched. They are listed for one pod at a
time, and only when its status leaves one of these questions open.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from akash_ext.api.facts import Exit, Pod
from akash_ext.sources.decoding import Shape, Time, decode_shape
from akash_ext.sources.kubernetes.exits import UNDATED, kubelet_text

KEEPS_FROM_STARTING = ("FailedCreatePodSandBox", "FailedMount", "FailedAttachVolume")
_FAILED_PROBE = re.compile(r"Container (\S+) failed (liveness|startup) probe")


class KubeletEvent(Shape):
    reason: str = ""
    message: str = ""
    first_timestamp: Time | None = None
    last_timestamp: Time | None = None


class ProbeKill(Struct, frozen=True):
    container: str
    probe: Literal["liveness", "startup"]
    at: datetime


class PodEvents(Struct, frozen=True):
    """The Events of one pod, without any text that a probe or the tenant's code wrote."""

    probe_kills: tuple[ProbeKill, ...] = ()
    obstacle: str | None = None
    """The newest Event's message, if it says that the sandbox or a volume cannot be set up."""


def decode_pod_events(items: Iterable[Raw]) -> PodEvents:
    events = [decode_shape(item, KubeletEvent, "Event") for item in items]
    kills = tuple(
        ProbeKill(found[1], "liveness" if found[2] == "liveness" else "startup", at)
        for event in events
        if event.reason == "Killing" and (found := _FAILED_PROBE.match(event.message))
        for at in filter(None, (event.first_timestamp, event.last_timestamp))
    )
    # The kubelet writes SandboxChanged before each new attempt.
    steps = (event for event in events if event.reason != "SandboxChanged")
    newest = max(steps, key=_order, default=KubeletEvent())
    is_stuck = newest.reason in KEEPS_FROM_STARTING
    return PodEvents(kills, kubelet_text(newest.message) if is_stuck else None)


def _order(event: KubeletEvent) -> tuple[datetime, bool]:
    """Within one second, progress counts as later than a failure."""
    return event.last_timestamp or UNDATED, event.reason not in KEEPS_FROM_STARTING


def is_being_created(pod: Pod) -> bool:
    return pod.waiting_reason == "ContainerCreating" and not pod.ended and not pod.deleting


def may_have_failed_a_probe(exit: Exit) -> bool:
    return exit.has_probe and not exit.failed_probe and exit.reason in ("Error", "Completed")


def with_events(pod: Pod, events: PodEvents | None) -> Pod:
    if events is None:
        return pod
    exits = tuple(_with_probe(exit, events.probe_kills) for exit in pod.exits)
    message = events.obstacle if is_being_created(pod) else pod.message
    return replace(pod, exits=exits, message=message)


def _with_probe(exit: Exit, kills: Iterable[ProbeKill]) -> Exit:
    if may_have_failed_a_probe(exit) and exit.started_at:
        for kill in kills:
            # The kubelet writes the Event, and then waits for the container to stop.
            if kill.container == exit.container and exit.started_at < kill.at <= exit.at:
                return replace(exit, failed_probe=kill.probe)
    return exit
