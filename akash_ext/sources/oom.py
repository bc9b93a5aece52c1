"""Putting the kills that a node's agent has reported on that node's pods and their exits."""

from datetime import timedelta

from msgspec.structs import replace

from akash_ext.agent_facts import AgentReport, OomKill
from akash_ext.facts import Exit, Pod

# A parent notices a dead worker within minutes. One that ran on for longer died of something else.
_MAY_END_IT = timedelta(minutes=10)


def with_oom_kills(pod: Pod, report: AgentReport | None) -> Pod:
    reported = report.oom_kills if report and pod.uid else ()
    kills = {kill.container_id: kill for kill in reported if kill.pod_uid == pod.uid}
    if not kills:
        return pod
    exits = tuple(_marked(exit, kills.get(exit.container_id)) for exit in pod.exits)
    survived = kills.get(pod.container_id) if pod.running_since else None
    return replace(pod, exits=exits, oom_kill=survived)


def _marked(exit: Exit, kill: OomKill | None) -> Exit:
    if kill is None or (kill.at and exit.at - kill.at > _MAY_END_IT and exit.reason != "OOMKilled"):
        return exit
    return replace(exit, oom_kill=kill.scope)
