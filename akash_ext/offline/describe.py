"""Reads `kubectl describe` of pods and nodes, whole or filtered by grep, and fragments of a node.

Lines are identified by their keys, since grep removes their parents and a web page their
indentation.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from akash_ext.api.facts import UNNAMED_NODE, UNNAMED_POD
from akash_ext.errors import InputError
from akash_ext.offline.blocks import Block
from akash_ext.offline.limits import CONTAINERS
from akash_ext.offline.merging import Saved
from akash_ext.offline.tables import DESCRIBED_EVENT, described_events, parse_time
from akash_ext.sources.decoding import GPU_RESOURCES, Quantity, exact_quantity, parse_resources
from akash_ext.sources.kubernetes.nodes import decode_node
from akash_ext.sources.kubernetes.shapes import (
    Condition,
    Container,
    ContainerState,
    ContainerStatus,
    Metadata,
    Owner,
    Phase,
    PodObject,
)

_OPENING = (
    r"(?:Name|Namespace|Node|Roles|Labels|Taints|Unschedulable|Status|Reason|(?:Init )?Containers"
    r"|(?:Last )?State|Exit Code|Restart Count|Conditions|Capacity|Allocatable|Allocated resources"
    r"|Events):(?![^\s])|(?:nvidia|amd)\.com/gpu(?:: ++| ++\d++ ++)\d++ *+(?![^\n])"
    r"|\w+Pressure ++(?:True|False) "
)
_OTHER_KEYS = (
    r"(?:Priority[\w ]*+|Runtime Class Name|Service Account|Start Time|Message|IPs?|Controlled By"
    r"|Volumes|QoS Class|Node-Selectors|Tolerations|CreationTimestamp|Lease|Addresses|System Info"
    r"|PodCIDRs?|ProviderID|Non-terminated Pods|SeccompProfile|Termination Grace Period"
    r"|Container ID|(?:Host )?Ports?|Started|Finished|Ready|Limits|Requests|Mounts|Readiness Gates"
    r"|Image(?: ID)?|Nominated\w*+|Topology Spread Constraints):"
)
_INDENTED = r"[ \t]++(?![\[{\"|+]|NVRM)\S"
_UNINDENTED = r"--(?![^\n])|\.\.\.|[a-z][\w./-]*+:(?: ++\S++)? *+(?![^\n])|Type ++[RS]|---- "
_EVENT = re.sub(r"\?P<\w+>", "?:", DESCRIBED_EVENT)
DESCRIPTION = re.compile(
    (
        rf"\n(?: *+(?:{_OPENING})|{_EVENT}).*+"
        rf"(?:\n++ *+(?:{_OPENING}|{_OTHER_KEYS}).*+|\n(?:{_INDENTED}|{_UNINDENTED}|{_EVENT}).*+"
        rf"|\n[a-z].*+(?=\n{_EVENT}))*"
    ).encode()
)
_NODE_KEY = re.compile(r" *+(?:Roles|Taints|Unschedulable|Allocatable|Allocated resources):")
_POD_KEY = re.compile(r" *+(?:(?:Last )?State|Exit Code|Restart Count|QoS Class|Controlled By):")

NODE_FRAGMENT = re.compile(
    rb'(?:\n[ \t]*+(?:(?:- )?"?[a-z][\w./-]*+"?:(?![^\s]).*+|[\[\]{},]++|\.\.\.))+'
)
_NODE_PAIR = re.compile(r' *+"?(?P<key>[\w./ -]++)"?(?::(?: ++|$)|=)"?(?P<value>[^",]*+)')
_RESOURCE = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-\w+|[\w.]+/(?!gpu\.[^s])\S+")
_NODE_LABEL = re.compile(
    r" *+(?:Labels: ++)?\"?((?:[\w.-]++/[\w.-]++|akash\.network))\"?(?:=|: \"?)([\w.-]*+)"
)
_NODE_CONDITION = re.compile(
    r" *+(\w++) ++(True|False|Unknown) ++(?:\w{3}, .{26} ++(\w{3}, .{26}))?(?: ++\w++ ++(.*))?"
)
_IN_USE = re.compile(r" *+(cpu|memory|ephemeral-storage|\w++\.com/p?gpu) ++(\d\S*+)")
_TAINT = re.compile(r" *+(?:Taints: ++)?([\w./-]++)(?:=\S*?)?:(NoSchedule|NoExecute)$")

_POD_PAIR = re.compile(r" *+([\w./ -]++):(?: ++(.*)|$)")
_POD_LABEL = re.compile(r" *+(?:Labels: ++)?([\w./-]++)=([\w.-]*+)$")
_POD_CONDITION = re.compile(r" *+(\w++) ++(True|False)$")
_WORD = re.compile(r"[A-Za-z][\w./-]{0,62}")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", *GPU_RESOURCES)
_SECTIONS = ("Labels", "Init Containers", "Containers", "Conditions", "Volumes", "Events")
_PHASES = ("Pending", "Running", "Succeeded", "Failed")


def read_description(saved: Saved, block: Block) -> bool:
    recognised = [_read_one(saved, block, lines) for lines in _objects(block.lines())]
    if any(recognised):
        saved.add_partial_source("kubernetes")
        if not all(recognised):
            saved.unread.append(block.unread("those of its objects that show no state"))
    return any(recognised)


def _read_one(saved: Saved, block: Block, lines: list[str]) -> bool:
    if any(map(_NODE_KEY.match, lines)):
        return _read_node(saved, block, lines)
    if any(map(_POD_KEY.match, lines)):
        return _read_pod(saved, block, lines)
    return _read_node(saved, block, lines) or _read_pod(saved, block, lines)


def _objects(lines: list[str]) -> Iterator[list[str]]:
    """Splits the lines at each top-level `Name:`. A volume's `Name:` is indented further."""
    margin = min(len(line) - len(line.lstrip()) for line in lines if line)
    starts = [at for at, line in enumerate(lines) if at and line.startswith("Name:", margin)]
    for start, end in zip([0, *starts], [*starts, len(lines)], strict=True):
        yield lines[start:end]


class _NodeDescription(Struct):
    name: str | None = None
    amounts: dict[str, dict[str, str]] = {}
    """Resource quantities by section, such as `capacity`."""
    labels: dict[str, str] = {}
    conditions: list[dict[str, object]] = []
    taints: list[dict[str, str]] = []
    cordoned: bool = False

    def whole(self, section: str) -> dict[str, str] | None:
        """Returns a section, or `None` if it is truncated above its GPUs and would read as 0."""
        amounts = self.amounts.get(section, {})
        return amounts if amounts.keys() & {"pods", *GPU_RESOURCES} else None


def read_node_fragment(saved: Saved, block: Block) -> bool:
    if not re.search(rb'(?:allocatable|capacity)"?:|\.com/gpu', block.text):
        return False
    is_a_pod = re.search(rb'(?:limits|requests)"?:', block.text)
    recognised = not is_a_pod and _read_node(saved, block, block.lines())
    if recognised:
        saved.add_partial_source("kubernetes")
    return recognised


def _read_node(saved: Saved, block: Block, lines: list[str]) -> bool:
    recognised = False
    for node in _nodes_in(lines):
        name = node.name or node.labels.get("kubernetes.io/hostname")
        name = name or block.command_argument("nodes?|no") or UNNAMED_NODE
        with suppress(InputError):  # an invalid quantity
            if _add_node(saved, node, name):
                saved.events += () if recognised else described_events(lines, "node", "", name)
                recognised = True
    return recognised


def _add_node(saved: Saved, node: _NodeDescription, name: str) -> bool:
    status = {section: node.whole(section) for section in ("capacity", "allocatable")}
    has_state = any(each["lastTransitionTime"] for each in node.conditions)
    if not (status["allocatable"] or has_state or node.taints or node.cordoned):
        return False
    manifest = {
        "metadata": {"name": name, "labels": node.labels},
        "spec": {"unschedulable": node.cordoned, "taints": node.taints},
        "status": {**status, "conditions": node.conditions},
    }
    fact = decode_node(msgspec.json.encode(manifest))
    if in_use := node.amounts.get("allocated resources"):
        saved.allocated[name] = parse_resources(in_use)
    saved.described_nodes.append(fact)
    return True


def _nodes_in(lines: list[str]) -> list[_NodeDescription]:
    nodes, section = [_NodeDescription()], ""
    for line in lines:
        node, pair = nodes[-1], _NODE_PAIR.match(line)
        key, value = (pair["key"], pair["value"].strip(" {")) if pair else ("", "")
        if key in ("Name", "name") and section in ("", "metadata", "labels"):
            node.name = node.name or value
        elif key.lower() == "unschedulable":
            node.cordoned = value == "true"
        elif pair and not value and "=" not in line:
            section = key.lower()
            if section in ("capacity", "allocatable") and section in node.amounts:
                nodes.append(_NodeDescription())
        elif (
            section in ("capacity", "allocatable") and _RESOURCE.fullmatch(key) and "=" not in line
        ):
            node.amounts.setdefault(section, {})[key] = value
        elif not section and key in GPU_RESOURCES:
            # All that grep leaves of a description: capacity, then allocatable.
            if "allocatable" in node.amounts:
                nodes.append(node := _NodeDescription())
            node.amounts["allocatable" if "capacity" in node.amounts else "capacity"] = {key: value}
        else:
            _note_other(node, section, line)
    return nodes


def _note_other(node: _NodeDescription, section: str, line: str) -> None:
    if found := _TAINT.match(line):
        node.taints.append({"key": found[1], "effect": found[2]})
    elif section in ("", "labels") and (found := _NODE_LABEL.match(line)):
        node.labels[found[1]] = found[2]
    elif section in ("", "conditions") and (found := _NODE_CONDITION.match(line)):
        since = parse_time(found[3] or "")
        node.conditions.append(
            {"type": found[1], "status": found[2], "lastTransitionTime": since, "message": found[4]}
        )
    elif found := _IN_USE.match(line):
        node.amounts.setdefault("allocated resources", {})[found[1]] = found[2]


def _read_pod(saved: Saved, block: Block, lines: list[str]) -> bool:
    name = block.command_argument("pods?|po") or UNNAMED_POD
    description = _PodDescription(name, block.command_argument("-n|--namespace") or "")
    for line in lines:
        description.read(line)
        if description.containers > CONTAINERS:
            return False
    pod = description.finished()
    events = list(described_events(lines, "pod", pod.metadata.namespace, pod.metadata.name))
    saved.events += events
    if description.has_state:
        saved.described_pods.append(pod)
    return description.has_state or bool(events)


class _PodDescription:
    """Builds a pod from the lines of its description. Only the keys named here are read."""

    def __init__(self, name: str, namespace: str) -> None:
        self.has_state, self.containers = False, 0
        self._pod = PodObject(Metadata(name=name, namespace=namespace))
        self._pod.status.phase = ""
        self._section = ""
        self._has_unready_container = False
        self._container: tuple[Container, ContainerStatus] | None = None
        self._seen: set[str] = set()
        """The keys seen so far in the current container."""
        self._phase: Phase | None = None
        self._amounts: dict[str, Quantity] | None = None

    def read(self, line: str) -> None:
        pair = _POD_PAIR.match(line)
        key, value = (pair[1], pair[2] or "") if pair else ("", "")
        if key in _SECTIONS:
            self._section, self._container, self._phase = key, None, None
        if self._section == "Labels" and (label := _POD_LABEL.match(line)):
            self._pod.metadata.labels = self._pod.metadata.labels or {}
            self._pod.metadata.labels[label[1]] = label[2]
        elif self._section == "Conditions" and (found := _POD_CONDITION.match(line)):
            self._pod.status.conditions.append(Condition(found[1], found[2]))
        elif self._section in ("Volumes", "Events") or not key:
            return
        elif self._section.endswith("Containers") and not value and key[0].islower():
            self._begin_container(key)
        elif not (self._read_state(key, value) or self._read_container(key, value)):
            self._read_pod_field(key, value)

    def finished(self) -> PodObject:
        """Returns the pod, inferring what grep has removed where the rest implies it."""
        status = self._pod.status
        for each in (*status.init_container_statuses, *status.container_statuses):
            if each.restart_count and not (each.last_state.terminated or each.state.terminated):
                each.last_state.terminated = Phase()
        states = [each.state for each in status.container_statuses]
        if not status.phase:
            status.phase = "Failed" if status.reason else "Running"
        if not status.conditions:
            is_up = not any(state.waiting or state.terminated for state in states)
            is_ready = status.phase == "Running" and is_up and not self._has_unready_container
            status.conditions.append(Condition("Ready", str(is_ready)))
        return self._pod

    def _read_pod_field(self, key: str, value: str) -> None:
        metadata, status = self._pod.metadata, self._pod.status
        word = value.partition(" ")[0]
        if key in ("Name", "Namespace") and word:
            setattr(metadata, key.lower(), word)
        elif key == "Node" and word[:1].isalnum():
            self._pod.spec.node_name = word.partition("/")[0]
        elif key == "Start Time":
            metadata.creation_timestamp = status.start_time = parse_time(value)
        elif key == "Status" and word in _PHASES:
            status.phase, self.has_state = word, True
        elif key == "Reason" and _WORD.fullmatch(value):
            status.reason = value
            self.has_state |= value in ("Evicted", "UnexpectedAdmissionError")
        elif key == "Message" and status.reason:
            status.message = value
        elif key == "Controlled By":
            kind, _, name = value.partition("/")
            metadata.owner_references = [Owner(kind, name, controller=True)]

    def _read_container(self, key: str, value: str) -> bool:
        if key in ("Limits", "Requests"):
            self._amounts = {}
            setattr(self._current_container(key)[0].resources, key.lower(), self._amounts)
        elif key in _RESOURCES and self._amounts is not None:
            with suppress(InputError):
                exact_quantity(value)
                self._amounts[key] = value
        elif key == "Image":
            self._current_container(key)[0].image = value
        elif key == "Ready" and value == "False":
            self._has_unready_container = True
        elif key == "Restart Count" and re.fullmatch(r"[0-9]{1,9}", value):
            self._current_container(key)[1].restart_count, self.has_state = int(value), True
        else:
            return False
        return True

    def _read_state(self, key: str, value: str) -> bool:
        if key in ("State", "Last State") and value in ("Running", "Waiting", "Terminated"):
            self._begin_state(key, value)
            return True
        if self._implies_new_exit(key, value):
            self._begin_state("Last State", "Terminated")
        if not (phase := self._phase):
            return False
        if key == "Reason" and _WORD.fullmatch(value):
            phase.reason = value
        elif key == "Message":
            phase.message = Raw(msgspec.json.encode(value))
        elif key == "Exit Code" and re.fullmatch(r"-?[0-9]{1,9}", value):
            phase.exit_code = int(value)
        elif key in ("Started", "Finished"):
            setattr(phase, f"{key.lower()}_at", parse_time(value))
        else:
            return False
        return True

    def _implies_new_exit(self, key: str, value: str) -> bool:
        """Returns whether the line belongs to an exit whose `State:` line grep has removed."""
        if key == "Exit Code":
            return not self._phase or self._phase.exit_code is not None
        if key == "Reason" and value in ("OOMKilled", "Error"):
            return not self._phase or self._phase.reason is not None
        return False

    def _begin_state(self, key: str, value: str) -> None:
        status = self._current_container(key)[1]
        self._phase, self.has_state = Phase(), True
        state = ContainerState(**{value.lower(): self._phase})
        setattr(status, "state" if key == "State" else "last_state", state)

    def _current_container(self, key: str) -> tuple[Container, ContainerStatus]:
        """Returns the key's container. If grep removed names, a repeated key starts a new one."""
        is_repeated = key in self._seen or (key == "State" and "Restart Count" in self._seen)
        if not self._container or is_repeated:
            name = f"container-{len(self._pod.spec.containers) + 1}"
            self._container = self._begin_container(name)
        self._seen.add(key)
        return self._container

    def _begin_container(self, name: str) -> tuple[Container, ContainerStatus]:
        spec, status = self._pod.spec, self._pod.status
        self._container = Container(name=name), ContainerStatus(name=name)
        self._seen, self._phase, self._amounts = set(), None, None
        self.containers += 1
        is_init = self._section == "Init Containers"
        (spec.init_containers if is_init else spec.containers).append(self._container[0])
        statuses = status.init_container_statuses if is_init else status.container_statuses
        statuses.append(self._container[1])
        return self._container
