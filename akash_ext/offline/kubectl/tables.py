"""The tables of `kubectl get pods` and `get nodes`: wide or not, with or without their heading."""

import re
from datetime import datetime

from akash_ext.api.facts import Node
from akash_ext.offline.blocks import Block
from akash_ext.offline.kubectl.words import AGE, time_ago
from akash_ext.offline.merging import Saved
from akash_ext.sources.kubernetes.shapes import (
    Condition,
    ContainerState,
    ContainerStatus,
    Metadata,
    Phase,
    PodObject,
    PodSpec,
    PodStatus,
)

_POD = (
    r" *+(?:(?P<namespace>[a-z0-9-]++) ++)?(?:pod/)?(?P<name>[a-z0-9][a-z0-9.-]*+) ++"
    r"(?P<ready>\d++)/(?P<all>\d++) ++(?P<init>Init:)?(?P<state>[\w./:]++) ++"
    rf"(?P<restarts>\d{{1,9}})(?: \((?P<ago>{AGE}) ago\))? ++(?P<age>{AGE})"
    r"(?: ++(?:[\d.]++|<none>|\S*:\S*) ++(?P<node>[a-z0-9][\w.-]*+))?.*+"
)
PODS = re.compile(rb"(?:\n *+(?:NAMESPACE ++)?NAME ++READY ++STATUS.*+)?(?:\n%b)+" % _POD.encode())
_NODE = (
    r" *+(?:node/)?(?P<name>[a-z0-9][\w.-]*+) ++(?P<state>Ready|NotReady|Unknown)"
    rf"(?P<cordoned>,SchedulingDisabled)? ++\S++ ++{AGE} ++v\d.*+"
)
NODES = re.compile(
    rb"(?:\n *+(?:NAMESPACE ++)?NAME ++STATUS ++ROLES.*+)?(?:\n%b)+" % _NODE.encode()
)
_CONTAINER_ENDED = re.compile(
    r"Error|Completed|OOMKilled|StartError|ContainerCannotRun|ContainerStatusUnknown|Unknown"
    r"|ExitCode:\d+|Signal:\d+"
)
POD_ENDED = re.compile(
    r"Evicted|UnexpectedAdmissionError|OutOf\S+|NodeAffinity|(Node)?Shutdown|Terminated|Preempting"
)


def read_pods(saved: Saved, block: Block) -> bool:
    namespace = block.named_in_command("-n|--namespace") or ""
    for row in filter(None, map(re.compile(_POD).match, block.lines())):
        metadata = Metadata(
            name=row["name"],
            namespace=row["namespace"] or namespace,
            creation_timestamp=time_ago(row["age"], saved.now),
            deletion_timestamp=saved.now if row["state"] == "Terminating" else None,
        )
        status = _status(row, saved.now)
        saved.described_pods.append(PodObject(metadata, PodSpec(node_name=row["node"]), status))
    saved.add_part_of("kubernetes")
    return True


def _status(row: re.Match[str], now: datetime) -> PodStatus:
    state, restarts = row["state"], int(row["restarts"])
    if POD_ENDED.fullmatch(state):
        return PodStatus(phase="Failed", reason=state)
    if state == "Pending":
        return PodStatus()
    container, phase = ContainerStatus(restart_count=restarts), "Running"
    restarted_at = time_ago(row["ago"], now)
    if _CONTAINER_ENDED.fullmatch(state):
        reason = "Error" if ":" in state else state
        container.state.terminated = Phase(
            reason=reason, exit_code=0 if state == "Completed" else None
        )
        # A container that has failed is restarted within seconds, unless its pod has ended.
        if not restarts or state == "ContainerStatusUnknown":
            phase = "Succeeded" if state == "Completed" else "Failed"
    elif state in ("Running", "Terminating", "NotReady"):
        container.state.running = Phase(started_at=restarted_at or time_ago(row["age"], now) or now)
    else:
        container.state.waiting = Phase(reason="PodInitializing" if "/" in state else state)
        phase = "Running" if restarts else "Pending"
    if not container.state.terminated and (restarts or state == "CrashLoopBackOff"):
        container.last_state = ContainerState(terminated=Phase(finished_at=restarted_at))
    is_ready = row["ready"] == row["all"] and state == "Running"
    status = PodStatus(phase=phase, conditions=[Condition("Ready", str(is_ready))])
    of_init = row["init"] and "/" not in state
    (status.init_container_statuses if of_init else status.container_statuses).append(container)
    return status


def read_nodes(saved: Saved, block: Block) -> bool:
    for row in filter(None, map(re.compile(_NODE).match, block.lines())):
        ready = row["state"] == "Ready"
        saved.described_nodes.append(
            Node(
                name=row["name"],
                ready=ready,
                unschedulable=bool(row["cordoned"]),
                conditions={"Ready": str(ready)},
            )
        )
    saved.add_part_of("kubernetes")
    return True
