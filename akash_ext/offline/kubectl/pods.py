"""A pod from its description. Only the keys that are named here are looked at."""

import re
from contextlib import suppress

import msgspec
from msgspec import Raw

from akash_ext.errors import InputError
from akash_ext.offline.blocks import Block
from akash_ext.offline.kubectl import events
from akash_ext.offline.kubectl.words import UNNAMED_POD, time_of
from akash_ext.offline.limits import CONTAINERS
from akash_ext.offline.merging import Saved
from akash_ext.sources.decoding import GPU_RESOURCES, Quantity, exact_quantity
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

_PAIR = re.compile(r" *+([\w./ -]++):(?: ++(.*)|$)")
_LABEL = re.compile(r" *+(?:Labels: ++)?([\w./-]++)=([\w.-]*+)$")
_CONDITION = re.compile(r" *+(\w++) ++(True|False)$")
_WORD = re.compile(r"[A-Za-z][\w./-]{0,62}")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", *GPU_RESOURCES)
_SECTIONS = ("Labels", "Init Containers", "Containers", "Conditions", "Volumes", "Events")
_PHASES = ("Pending", "Running", "Succeeded", "Failed")


def read_described_pod(saved: Saved, block: Block, lines: list[str]) -> bool:
    name = block.named_in_command("pods?|po") or UNNAMED_POD
    description = _Description(name, block.named_in_command("-n|--namespace") or "")
    for line in lines:
        description.read(line)
        if description.containers > CONTAINERS:
            return False
    pod = description.finished()
    told = list(events.described(lines, "pod", pod.metadata.namespace, pod.metadata.name))
    saved.events += told
    if description.has_state:
        saved.described_pods.append(pod)
    return description.has_state or bool(told)


class _Description:
    def __init__(self, name: str, namespace: str) -> None:
        self.has_state, self.containers = False, 0
        self._pod = PodObject(Metadata(name=name, namespace=namespace))
        self._pod.status.phase = ""
        self._section = ""
        self._container: tuple[Container, ContainerStatus] | None = None
        self._seen: set[str] = set()
        """The present container's keys."""
        self._phase: Phase | None = None
        self._amounts: dict[str, Quantity] | None = None

    def read(self, line: str) -> None:
        pair = _PAIR.match(line)
        key, value = (pair[1], pair[2] or "") if pair else ("", "")
        if key in _SECTIONS:
            self._section, self._container, self._phase = key, None, None
        if self._section == "Labels" and (label := _LABEL.match(line)):
            self._pod.metadata.labels = self._pod.metadata.labels or {}
            self._pod.metadata.labels[label[1]] = label[2]
        elif self._section == "Conditions" and (found := _CONDITION.match(line)):
            self._pod.status.conditions.append(Condition(found[1], found[2]))
        elif self._section in ("Volumes", "Events") or not key:
            return
        elif self._section.endswith("Containers") and not value and key[0].islower():
            self._begin_container(key)
        elif not (self._read_state(key, value) or self._read_container(key, value)):
            self._read_pod(key, value)

    def finished(self) -> PodObject:
        """With what grep has dropped, as far as the rest implies it."""
        status = self._pod.status
        for each in (*status.init_container_statuses, *status.container_statuses):
            if each.restart_count and not (each.last_state.terminated or each.state.terminated):
                each.last_state.terminated = Phase()
        states = [each.state for each in status.container_statuses]
        if not status.phase:
            status.phase = "Failed" if status.reason else "Running"
        if not status.conditions:
            is_up = not any(state.waiting or state.terminated for state in states)
            is_ready = status.phase == "Running" and is_up and "not ready" not in self._seen
            status.conditions.append(Condition("Ready", str(is_ready)))
        return self._pod

    def _read_pod(self, key: str, value: str) -> None:
        metadata, status = self._pod.metadata, self._pod.status
        word = value.partition(" ")[0]
        if key in ("Name", "Namespace") and word:
            setattr(metadata, key.lower(), word)
        elif key == "Node" and word[:1].isalnum():
            self._pod.spec.node_name = word.partition("/")[0]
        elif key == "Start Time":
            metadata.creation_timestamp = status.start_time = time_of(value)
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
            setattr(self._present(key)[0].resources, key.lower(), self._amounts)
        elif key in _RESOURCES and self._amounts is not None:
            with suppress(InputError):
                exact_quantity(value)
                self._amounts[key] = value
        elif key == "Image":
            self._present(key)[0].image = value
        elif key == "Ready" and value == "False":
            self._seen.add("not ready")
        elif key == "Restart Count" and re.fullmatch(r"[0-9]{1,9}", value):
            self._present(key)[1].restart_count, self.has_state = int(value), True
        else:
            return False
        return True

    def _read_state(self, key: str, value: str) -> bool:
        if key in ("State", "Last State") and value in ("Running", "Waiting", "Terminated"):
            self._begin_state(key, value)
            return True
        lone = key == "Exit Code" or (key == "Reason" and value in ("OOMKilled", "Error"))
        if lone and (not self._phase or getattr(self._phase, _field(key)) is not None):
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
            setattr(phase, f"{key.lower()}_at", time_of(value))
        else:
            return False
        return True

    def _begin_state(self, key: str, value: str) -> None:
        status = self._present(key)[1]
        self._phase, self.has_state = Phase(), True
        state = ContainerState(**{value.lower(): self._phase})
        setattr(status, "state" if key == "State" else "last_state", state)

    def _present(self, key: str) -> tuple[Container, ContainerStatus]:
        """Where grep has dropped their names, a key that comes again begins another container."""
        if (
            not self._container
            or key in self._seen
            or (key == "State" and "Restart Count" in self._seen)
        ):
            self._container = self._begin_container(
                f"container-{len(self._pod.spec.containers) + 1}"
            )
        self._seen.add(key)
        return self._container

    def _begin_container(self, name: str) -> tuple[Container, ContainerStatus]:
        spec, status = self._pod.spec, self._pod.status
        self._container = Container(name=name), ContainerStatus(name=name)
        self._seen, self._phase, self._amounts = self._seen & {"not ready"}, None, None
        self.containers += 1
        is_init = self._section == "Init Containers"
        (spec.init_containers if is_init else spec.containers).append(self._container[0])
        statuses = status.init_container_statuses if is_init else status.container_statuses
        statuses.append(self._container[1])
        return self._container


def _field(key: str) -> str:
    return key.lower().replace(" ", "_")
