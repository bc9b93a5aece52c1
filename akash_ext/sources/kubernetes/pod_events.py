"""Evidence that a pod's status lacks: the kubelet's Events, and OOM kills from the kernel log.

Only Events say which probe failed, or why a pod has no sandbox or volume. A cluster can have very
many, so they are not watched. They are listed for one pod at a time, and only when its status
leaves one of these questions open. OOM kills come from the node's agent.
"""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from akash_ext.api.agent_facts import AgentReport, OomKill
from akash_ext.api.facts import Exit, Pod
from akash_ext.sources.decoding import Shape, Time, decode_shape
from akash_ext.sources.kubernetes.exits import UNDATED, kubelet_text

KEEPS_FROM_STARTING = ("FailedCreatePodSandBox", "FailedMount", "FailedAttachVolume")
FAILED_PROBE = re.compile(r"Container (\S+) failed (liveness|startup) probe")
# A parent process notices a dead worker within minutes. A later exit has another cause.
_KILL_TO_EXIT = timedelta(minutes=10)
# An agent that is healthy now says nothing about an older exit, which it may not have seen.
_COVERED_BY_THE_AGENT = timedelta(minutes=1)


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
        if event.reason == "Killing" and (found := FAILED_PROBE.match(event.message))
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
    was_stopped = exit.has_probe and exit.reason in ("Error", "Completed")
    return (was_stopped or exit.is_inferred) and not exit.failed_probe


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


def with_oom_kills(pod: Pod, report: AgentReport | None, now: datetime) -> Pod:
    if not report or not (pod.exits or report.oom_kills):
        return pod
    kills = {k.container_id: k for k in report.oom_kills if pod.uid and k.pod_uid == pod.uid}
    # A pod with overhead runs in a virtual machine, whose kernel the agent cannot read.
    is_watched = report.follows_kernel_log and report.boot_id is not None and not pod.overhead
    since = now - _COVERED_BY_THE_AGENT if is_watched else None
    kill = kills.get(pod.container_id) if pod.running_since else None
    # Until a container exists, the only processes in the pod are those of its sandbox.
    has_only_a_sandbox = is_being_created(pod) and not pod.exits
    return replace(
        pod,
        exits=tuple(
            _with_oom_kill(exit, kills.get(exit.container_id), since) for exit in pod.exits
        ),
        oom_kill=kill if kill and not kill.whole_container else None,
        sandbox_oom_kill=next(reversed(kills.values()), None) if has_only_a_sandbox else None,
    )


def _with_oom_kill(exit: Exit, kill: OomKill | None, watched_since: datetime | None) -> Exit:
    if kill and (not kill.at or exit.at - kill.at <= _KILL_TO_EXIT or exit.reason == "OOMKilled"):
        return replace(exit, oom_kill=kill.scope, oom_ruled_out=False)
    if exit.oom == "maybe" and watched_since and exit.at >= watched_since:
        return replace(exit, oom_ruled_out=True)
    return exit
