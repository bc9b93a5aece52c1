"""Writes the agent's Lease: changes at once, repeats batched, and heartbeats in between."""

import math
import threading
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from akash_ext.agent.memory import MEMORY, MEMORY_FORMAT, Memory
from akash_ext.agent.observations import Observations
from akash_ext.api.agent_facts import AgentReport
from akash_ext.clock import micro_time, system_time
from akash_ext.kube.api import LEASES, ApiError
from akash_ext.kube.client import Kube
from akash_ext.labels import ROLE
from akash_ext.log import log
from akash_ext.rates import TokenBucket
from akash_ext.sources.gpus.agent_report import (
    FORMAT,
    NAME_PREFIX,
    REPORT,
    ROLE_AGENT,
    StoredReport,
    decode_heartbeat,
)
from akash_ext.threads import keep_trying

_MISSED_HEARTBEATS = 3

_URGENT_GAP_SECONDS = 0.02
_REPEAT_GAP_SECONDS = 1.0
_SCAN_WAIT_SECONDS = 1.0
_MAX_RETRY_SECONDS = 5.0
_NEWER_MEMORY = "it is of a newer format and is left alone"


class _Versioned(Struct):
    format: int


class AgentLease:
    """The only object that the agent writes. It carries the report, memory and heartbeat."""

    def __init__(self, kube: Kube, namespace: str, node: str, heartbeat_seconds: float) -> None:
        self._kube, self._namespace, self._node = kube, namespace, node
        self._path = LEASES.path(namespace, NAME_PREFIX + node)
        self._valid_seconds = math.ceil(heartbeat_seconds * _MISSED_HEARTBEATS)
        self._version: str | None = None
        self.has_newer_memory = False

    def load(self) -> tuple[AgentReport | None, Memory | None]:
        """Returns the stored report and memory, each `None` if missing, damaged or too new."""
        stored = self._kube.find(self._path)
        self._version = stored and stored["metadata"]["resourceVersion"]
        text = (stored["metadata"].get("annotations") or {}).get(MEMORY, "") if stored else ""
        versioned = _decode(text, _Versioned)
        self.has_newer_memory = bool(versioned) and versioned.format > MEMORY_FORMAT
        report = decode_heartbeat(msgspec.json.encode(stored)).report if stored else None
        memory = None if self.has_newer_memory else _decode(text, Memory)
        if stored and not (report and memory):
            log().warning("cannot use the stored " + ("memory" if report else "report"))
        return report, memory

    def save(self, report: AgentReport, memory: str) -> None:
        try:
            self._write(report, memory)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # The Lease was deleted or changed, perhaps by a newer agent whose memory must be kept.
            self.load()
            self._write(report, memory)

    def _write(self, report: AgentReport, memory: str) -> None:
        stored = StoredReport(format=FORMAT, report=report)
        annotations = {REPORT: msgspec.json.encode(stored).decode()}
        if not self.has_newer_memory:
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
            "renewTime": micro_time(system_time()),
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


class Publisher:
    def __init__(
        self,
        lease: AgentLease,
        observed: Observations,
        heartbeat_seconds: float,
        complete: Callable[[AgentReport], AgentReport],
    ) -> None:
        """`complete` adds the reboot fields to a report before it is written."""
        self._complete = complete
        self._lease, self._observed, self._heartbeat = lease, observed, heartbeat_seconds
        self._scanned_boot: object = object()
        self._repeats = TokenBucket(1 / min(_REPEAT_GAP_SECONDS, heartbeat_seconds), burst=1)

    def run(self, stop: threading.Event) -> None:
        """Publishes until `stop` is set and `publish_now` is called, then writes once more."""
        if not _retry(lambda: self._observed.restore(*self._lease.load()), stop):
            return
        while True:
            last = stop.is_set()
            if not _retry(self._write, stop) or last:
                return
            self._wait_for_next_write(stop)

    def _write(self) -> None:
        observed = self._observed
        # Wait briefly for a scan, so that a boot's first report lists the cards that came back.
        if self._scanned_boot != (boot_id := observed.boot_id):
            observed.signals.scanned.wait(_SCAN_WAIT_SECONDS)
            self._scanned_boot = boot_id
        observed.note_problem(
            "stored memory", _NEWER_MEMORY if self._lease.has_newer_memory else None
        )
        report, memory = observed.snapshot()
        self._lease.save(self._complete(report), memory)

    def _wait_for_next_write(self, stop: threading.Event) -> None:
        signals = self._observed.signals
        self._repeats.take()
        if not stop.wait(_URGENT_GAP_SECONDS) and signals.changed.wait(self._heartbeat):
            signals.urgent.wait(self._repeats.seconds_until())


def _retry(attempt: Callable[[], None], stop: threading.Event) -> bool:
    """Retries with back-off, and tries once even if `stop` is set. Returns whether it succeeded."""
    last_error = ""

    def log_once(error: Exception) -> None:
        nonlocal last_error
        if str(error) != last_error:
            log().warning("cannot report; will keep trying", error=(last_error := str(error)))

    worked = keep_trying(stop, attempt, log_once, longest=_MAX_RETRY_SECONDS)
    if worked and last_error:
        log().info("Kubernetes answers again")
    return worked
