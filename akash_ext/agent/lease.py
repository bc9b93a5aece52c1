"""The one object that the agent writes: its report, its memory and its heartbeat."""

import math
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from akash_ext.agent.memory import MEMORY, MEMORY_FORMAT, Memory
from akash_ext.api.agent_facts import AgentReport
from akash_ext.kube.api import LEASES, ApiError
from akash_ext.kube.client import Kube
from akash_ext.labels import ROLE
from akash_ext.log import log
from akash_ext.sources.gpus.agent_report import (
    FORMAT,
    NAME_PREFIX,
    REPORT,
    ROLE_AGENT,
    StoredReport,
    decode_heartbeat,
)

_HEARTBEATS_TO_MISS = 3


class _Versioned(Struct):
    format: int


class AgentLease:
    def __init__(self, kube: Kube, namespace: str, node: str, heartbeat_seconds: float) -> None:
        self._kube, self._namespace, self._node = kube, namespace, node
        self._path = LEASES.path(namespace, NAME_PREFIX + node)
        self._valid_seconds = math.ceil(heartbeat_seconds * _HEARTBEATS_TO_MISS)
        self._version: str | None = None
        self.holds_newer_memory = False

    def load(self) -> tuple[AgentReport | None, Memory | None]:
        """Either is `None` if it is missing, damaged or of a newer format."""
        stored = self._kube.find(self._path)
        self._version = stored and stored["metadata"]["resourceVersion"]
        text = (stored["metadata"].get("annotations") or {}).get(MEMORY, "") if stored else ""
        versioned = _decode(text, _Versioned)
        self.holds_newer_memory = bool(versioned) and versioned.format > MEMORY_FORMAT
        report = decode_heartbeat(msgspec.json.encode(stored)).report if stored else None
        memory = None if self.holds_newer_memory else _decode(text, Memory)
        if stored and not (report and memory):
            log().warning("cannot use the stored " + ("memory" if report else "report"))
        return report, memory

    def save(self, report: AgentReport, memory: str) -> None:
        try:
            self._write(report, memory)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # It was deleted or changed, perhaps by a newer agent whose memory must stay.
            self.load()
            self._write(report, memory)

    def _write(self, report: AgentReport, memory: str) -> None:
        stored = StoredReport(format=FORMAT, report=report)
        annotations = {REPORT: msgspec.json.encode(stored).decode()}
        if not self.holds_newer_memory:
            annotations[MEMORY] = memory
        metadata = {
            "name": NAME_PREFIX + self._node,
            "resourceVersion": self._version,
            "labels": {ROLE: ROLE_AGENT},
            "annotations": annotations,
        }
        spec = {
            "holderIdentity": self._node,
            "leaseDurationSeconds": self._valid_seconds,
            "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        }
        body = {"metadata": metadata, "spec": spec}
        if self._version:
            written = self._kube.patch(self._path, body)
        else:
            written = self._kube.create(LEASES.path(self._namespace), body)
        self._version = written["metadata"]["resourceVersion"]


def _decode(text: str, shape: type) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError):
        return None
