"""Reads the tables of `kubectl get` and `helm list`, and Events in any form.

A table may be wide or not, with or without its header. The helpers at the end parse kubectl's
times, ages and pod names.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from msgspec import Raw

from akash_ext.api.facts import LoggedError, Node
from akash_ext.clock import real_time
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Event, Saved
from akash_ext.sources.decoding import Shape, decode_shape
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


def _table(header: str, row: str) -> re.Pattern[bytes]:
    """Returns the pattern of a table whose header may be missing."""
    # The leading newline makes the search fast. The lookbehind keeps empty lines out of the table.
    return re.compile(rf"\n(?:{header}.*+\n)?(?:(?:(?<!\n)\n)?{row})+".encode())


AGE = r"(?:(?:\d{1,4}[ydhms]){1,2}|<unknown>|<invalid>)"
_SECONDS = {"y": 365 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_AGE = timedelta(days=365 * 30)
_REPLICA_SET_POD = re.compile(r"(.+-(?=[a-z]*\d|[^aeiou-]+-)[a-z0-9]{8,10})-[a-z0-9]{5}")

_POD = (
    r" *+(?:(?P<namespace>[a-z0-9-]++) ++)?(?:pod/)?(?P<name>[a-z0-9][a-z0-9.-]*+) ++"
    r"(?P<ready>\d++)/(?P<all>\d++) ++(?P<init>Init:)?(?P<state>[\w./:]++) ++"
    rf"(?P<restarts>\d{{1,9}})(?: \((?P<ago>{AGE}) ago\))? ++(?P<age>{AGE})"
    r"(?: ++(?:[\d.]++|<none>|\S*:\S*) ++(?P<node>[a-z0-9][\w.-]*+))?.*+"
)
PODS = _table(r" *+(?:NAMESPACE ++)?NAME ++READY ++STATUS", _POD)
_NODE = (
    r" *+(?:node/)?(?P<name>[a-z0-9][\w.-]*+) ++(?P<state>Ready|NotReady|Unknown)"
    rf"(?P<cordoned>,SchedulingDisabled)? ++\S++ ++{AGE} ++v\d.*+"
)
NODES = _table(r" *+(?:NAMESPACE ++)?NAME ++STATUS ++ROLES", _NODE)
_CONTAINER_ENDED = re.compile(
    r"Error|Completed|OOMKilled|StartError|ContainerCannotRun|ContainerStatusUnknown|Unknown"
    r"|ExitCode:\d+|Signal:\d+"
)
POD_ENDED = re.compile(
    r"Evicted|UnexpectedAdmissionError|OutOf\S+|NodeAffinity|(Node)?Shutdown|Terminated|Preempting"
)

_SEEN = rf"{AGE}(?: \(x\d++ over {AGE}\))?"
_SOURCE = r"(?:(?:kubelet|[\w-]+-(?:scheduler|controller))(?:, \S++)? ++)?"
_EVENT = (
    rf" *+(?:(?P<namespace>[a-z0-9-]++) ++)??{_SEEN} ++(?P<type>Normal|Warning) ++(?P<reason>\S++)"
    rf" ++(?P<kind>[\w.]++)/(?P<name>\S++) *+(?:spec\.\S++ ++)?{_SOURCE}(?P<message>.*+)"
)
EVENTS = _table(r" *+(?:NAMESPACE ++)?LAST SEEN ", _EVENT)
DESCRIBED_EVENT = (
    rf" *+(?P<type>Normal|Warning) ++(?P<reason>\S++) ++{_SEEN} ++{_SOURCE}(?P<message>.*+)"
)

_RELEASE = (
    r"[ \t]*+(?P<name>[a-z][\w.-]*+)[ \t]++(?P<ns>\S++)[ \t]++\d++[ \t]++"
    r"\d{4}-\d\d-\d\d [\d:.]++ \S++ \S++"
    r"[ \t]++(?P<state>[a-z-]++)[ \t]++(?P<chart>\S++)[ \t]*+v?(?P<version>\S*+).*+"
)
HELM = _table(r"NAME[ \t]++NAMESPACE[ \t]++REVISION", _RELEASE)
_IMAGE = r" *+(?P<name>[a-z][a-z0-9-]*+) ++[\w.-]++/[\w./-]++:v?(?P<version>\S++) *+(?![^\n])"
IMAGES = _table(r"NAME ++IMAGE", _IMAGE)
_CHART_NAMES = {
    "provider": r"(akash-)?provider-\d",
    "inventory operator": r"(akash-)?inventory-operator-\d",
}
_POD_NAMES = {
    "provider": r"akash-provider-\d",
    "inventory operator": r"operator-inventory-(?!hardware)",
}


def read_pods(saved: Saved, block: Block) -> bool:
    namespace = block.command_argument("-n|--namespace") or ""
    for row in block.rows(_POD):
        metadata = Metadata(
            name=row["name"],
            namespace=row["namespace"] or namespace,
            creation_timestamp=time_ago(row["age"], saved.now),
            deletion_timestamp=saved.now if row["state"] == "Terminating" else None,
        )
        status = _status(row, saved.now)
        saved.described_pods.append(PodObject(metadata, PodSpec(node_name=row["node"]), status))
    saved.add_partial_source("kubernetes")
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
    is_init = row["init"] and "/" not in state
    (status.init_container_statuses if is_init else status.container_statuses).append(container)
    return status


def read_nodes(saved: Saved, block: Block) -> bool:
    for row in block.rows(_NODE):
        ready = row["state"] == "Ready"
        node = Node(
            name=row["name"],
            ready=ready,
            unschedulable=bool(row["cordoned"]),
            conditions={"Ready": str(ready)},
        )
        saved.described_nodes.append(node)
    saved.add_partial_source("kubernetes")
    return True


class _Subject(Shape):
    kind: str = ""
    namespace: str | None = None
    name: str = ""


class _EventObject(Shape):
    """An Event of `core/v1`, `events.k8s.io/v1` or `lease-events`, whose field names differ."""

    type: str = ""
    reason: str = ""
    message: str | None = None
    note: str | None = None
    involved_object: _Subject | None = None
    regarding: _Subject | None = None
    object: _Subject | None = None


def decode_event(data: Raw) -> Event:
    event = decode_shape(data, _EventObject, "Event")
    about = event.involved_object or event.regarding or event.object or _Subject()
    message, kind = event.message or event.note or "", about.kind.lower()
    return Event(event.type == "Warning", event.reason, message, kind, about.namespace, about.name)


def read_events(saved: Saved, block: Block) -> bool:
    namespace = block.command_argument("-n|--namespace")
    for row in block.rows(_EVENT):
        saved.events.append(_event(row, row["kind"], row["namespace"] or namespace, row["name"]))
    saved.add_partial_source("kubernetes")
    return True


def described_events(lines: Iterable[str], kind: str, namespace: str, name: str) -> Iterator[Event]:
    for row in filter(None, map(re.compile(DESCRIBED_EVENT).match, lines)):
        yield _event(row, kind, namespace, name)


def _event(row: re.Match[str], kind: str, namespace: str | None, name: str) -> Event:
    warning = row["type"] == "Warning"
    return Event(warning, row["reason"], row["message"], kind.lower(), namespace, name)


def read_helm(saved: Saved, block: Block) -> bool:
    for row in block.rows(_RELEASE):
        saved.versions |= _versions(_CHART_NAMES, row["chart"], row["version"])
        if row["state"] != "deployed":
            state, name, namespace = row.group("state", "name", "ns")
            saved.add_error(
                LoggedError(program="helm", text=state, subject=name, namespace=namespace)
            )
    return True


def read_images(saved: Saved, block: Block) -> bool:
    versions: dict[str, str] = {}
    for row in block.rows(_IMAGE):
        versions |= _versions(_POD_NAMES, row["name"], row["version"])
    saved.versions |= versions
    return bool(versions)


def _versions(programs: dict[str, str], name: str, version: str) -> dict[str, str]:
    return {program: version for program, named in programs.items() if re.match(named, name)}


def parse_time(text: str) -> datetime | None:
    try:
        time = parsedate_to_datetime(text)
        return real_time(time) if time.tzinfo else None
    except (ValueError, OverflowError):
        return None


def time_ago(age: str | None, now: datetime) -> datetime | None:
    parts = re.findall(r"(\d+)([ydhms])", age or "")
    span = timedelta(seconds=sum(int(count) * _SECONDS[unit] for count, unit in parts))
    return real_time(now - min(span, _MAX_AGE)) if parts else None


def replica_set_of(pod: str) -> str | None:
    found = _REPLICA_SET_POD.fullmatch(pod[:300])
    return found[1] if found else None


def service_of(pod: str) -> str:
    """Returns the service in a pod's name. A lease's pods belong to a Deployment or StatefulSet."""
    return (replica_set_of(pod) or "").rpartition("-")[0] or re.sub(r"-\d+$", "", pod) or pod
