"""Matching the OOM kills that a node's agent has reported to that node's pods and their exits."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.api.agent_facts import AgentReport, OomKill
from akash_ext.api.facts import Exit, Pod
from akash_ext.sources.kubernetes.pod_events import is_being_created

# A parent notices a dead worker within minutes. One that ran on for longer died of something else.
_MAY_END_IT = timedelta(minutes=10)
# An agent that is healthy now says nothing about an older exit, which it may not have seen.
_COVERED_BY_THE_AGENT = timedelta(minutes=1)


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
        exits=tuple(_marked(exit, kills.get(exit.container_id), since) for exit in pod.exits),
        oom_kill=kill if kill and not kill.whole_container else None,
        sandbox_oom_kill=next(reversed(kills.values()), None) if has_only_a_sandbox else None,
    )


def _marked(exit: Exit, kill: OomKill | None, watched_since: datetime | None) -> Exit:
    if kill and (not kill.at or exit.at - kill.at <= _MAY_END_IT or exit.reason == "OOMKilled"):
        return replace(exit, oom_kill=kill.scope, oom_ruled_out=False)
    if exit.oom == "maybe" and watched_since and exit.at >= watched_since:
        return replace(exit, oom_ruled_out=True)
    return exit
