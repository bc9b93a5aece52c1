"""The agent's shared state, which each reader updates from its own thread."""

import math
import threading
import time
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from akash_ext.agent import clock
from akash_ext.agent.cards import Cards, ListedCard, cards_from_report
from akash_ext.agent.checkpoint import Checkpoint
from akash_ext.agent.log_sources import Batch
from akash_ext.agent.log_tally import LogTally
from akash_ext.agent.memory import Cursor, FilePlace, Memory
from akash_ext.agent.probes import ProbeResult
from akash_ext.api.agent_facts import AgentReport, GpuCard, GpuEvent, OomKill
from akash_ext.clock import system_time
from akash_ext.config import AgentConfig
from akash_ext.errors import InputError
from akash_ext.log import log
from akash_ext.sources.gpus.kernel_log import Driver, Resolved
from akash_ext.text import clip, describe_error, printable

_MAX_BOOT_ID_BYTES = 64
# A repeated event triggers a new probe if the last probe is older than this.
_STALE_PROBE_SECONDS = 60


class Signals:
    """The events with which the agent's threads wake each other."""

    def __init__(self) -> None:
        self.restored = threading.Event()
        self.scanned = threading.Event()
        self.scan_wanted = threading.Event()
        self.probe_wanted = threading.Event()
        self.changed = threading.Event()
        self.urgent = threading.Event()

    def publish_now(self) -> None:
        """Wakes the publisher at once. With `changed` alone, it batches repeats."""
        self.urgent.set()
        self.changed.set()


class Observations:
    def __init__(self, config: AgentConfig) -> None:
        self.signals = Signals()
        self.boot_id: str | None = None
        self._boot_id_file = config.boot_id_file
        self._checkpoint = Checkpoint(config.kubelet_checkpoint)
        self._lock = threading.RLock()
        self._tally = LogTally(Cursor(), AgentReport())
        self._cards = Cards({})
        self._driver: str | None = None
        self._driver_root: str | None = None
        self._probe: Literal["off", "ok", "failed", "hung"] = "off"
        self._probed_at: datetime | None = None
        self._probe_stale_at = math.inf
        self._start_errors: tuple[GpuEvent, ...] = ()
        self._problems: dict[str, str] = {}

    def restore(self, report: AgentReport | None, memory: Memory | None) -> None:
        """Restores the state that an earlier run stored. The readers wait for this call."""
        with self._lock:
            if report:
                self.boot_id, self._driver = report.boot_id, report.driver
                self._tally = LogTally(memory.cursor if memory else None, report)
                self._cards = Cards(
                    memory.cards if memory else cards_from_report(report), report.cards
                )
                self._probe, self._driver_root = report.probe, report.driver_root
                self.note_problem("probe", report.probe_problem)
                self._set_probed_at(report.probed_at)
                self._start_errors = tuple(e for e in report.events if e.kind == "probe-error")
            elif memory:
                # Drop the cursor, so that the events are read from the log again.
                self._cards = Cards(memory.cards).after_reboot()
            self.check_boot()
        self.signals.restored.set()

    def report(self) -> AgentReport:
        with self._lock:
            return AgentReport(
                boot_id=self.boot_id,
                driver=self._driver,
                driver_root=self._driver_root,
                events=self._tally.fold.events() + self._start_errors,
                cards=self._cards.report(),
                oom_kills=self._tally.kills.kills(),
                probe=self._probe,
                probed_at=self._probed_at,
                lost_records=self._tally.lost_records,
                problems=tuple(text for _, text in sorted(self._problems.items())),
            )

    def snapshot(self) -> tuple[AgentReport, str]:
        """Returns the report and the matching memory as JSON, and marks both as published."""
        with self._lock:
            self.signals.changed.clear()
            self.signals.urgent.clear()
            memory = Memory(cursor=self._tally.cursor, cards=self._cards.known)
            return self.report(), msgspec.json.encode(memory).decode()

    def cursor(self) -> Cursor:
        with self._lock:
            return replace(self._tally.cursor)

    def check_boot(self) -> None:
        with self._lock:
            boot_id = self._read_boot_id()
            if boot_id and boot_id != self.boot_id:
                if self.boot_id:
                    log().info("the node has rebooted", boot_id=boot_id)
                    self._reset_for_new_boot()
                self.boot_id = boot_id
                self.signals.publish_now()

    def note_place(self, place: FilePlace) -> None:
        with self._lock:
            self._tally.cursor.place = place

    def note_lines(self, batch: Batch) -> None:
        with self._lock:
            self.check_boot()
            lost_before = self._tally.lost_records
            read = list(self._tally.read(batch, self.boot_id))
            if any(new for seen, new in read if isinstance(seen, OomKill | Resolved)):
                self.signals.publish_now()
            sightings = [each for each in read if not isinstance(each[0], OomKill | Resolved)]
            if self._tally.lost_records > lost_before:
                self.signals.changed.set()
            if not sightings:
                return
            self._read_users()
            for seen, _ in sightings:
                if isinstance(seen, GpuCard):
                    self._cards.note_identity(seen)
                elif isinstance(seen, Driver):
                    self._driver = seen.version
                    self.signals.probe_wanted.set()
            events = [(seen, new) for seen, new in sightings if isinstance(seen, GpuEvent)]
            for pci in {event.pci for event, _ in events}:
                self._cards.note_affected_pods(pci)
            urgent = [event for event, new in events if new]
            if urgent or (events and time.monotonic() > self._probe_stale_at):
                self.signals.probe_wanted.set()
            if urgent:
                self.signals.scan_wanted.set()
                self.signals.publish_now()
            self.signals.changed.set()
        for event in urgent:
            log().info("GPU event", kind=event.kind, pci=event.pci, code=event.code)

    def would_lose(self, listed: dict[str, ListedCard]) -> bool:
        with self._lock:
            return self._cards.would_lose(listed)

    def note_scan(self, listed: dict[str, ListedCard] | None, boot_id: str | None) -> None:
        """Records a bus scan. `listed` is `None` after a read error, which makes no card absent."""
        with self._lock:
            self.check_boot()
            if boot_id != self.boot_id:
                return
            before = self._cards.report()
            self._read_users()
            if listed is not None:
                self._cards.note_scan(listed, system_time())
            if self._cards.report() != before:
                self.signals.publish_now()
            self.signals.scanned.set()

    def note_probe(self, result: ProbeResult, began: datetime, boot_id: str | None) -> None:
        with self._lock:
            self.check_boot()
            if boot_id != self.boot_id:
                return
            before, previous = self._probe_outcome(), self._probed_at
            matched = self._cards.note_probe(result.cards, list(result.unaddressed_errors))
            self._probe = "failed" if result.state == "ok" and not matched else result.state
            self._set_probed_at(None if result.state == "off" else began)
            for card in result.cards if result.state == "ok" else ():
                if not card.probe_error:  # a driver that loaded later has bound the card
                    self._tally.fold.drop(GpuEvent(kind="bind-failed", pci=card.pci))
            self._driver = result.driver or self._driver
            self._driver_root = result.driver_root or self._driver_root
            needs_driver = self._cards.has_nvidia
            self._start_errors = result.start_errors if needs_driver else ()
            self.note_problem("probe", result.problem if needs_driver else None)
            # After an event, publish even an unchanged result: it may confirm or end the fault.
            times = (event.last_at for event in self._tally.fold.events())
            follows_event = previous and any(at and at >= previous for at in times)
            if follows_event or self._probe_outcome() != before:
                self.signals.publish_now()

    def _probe_outcome(self) -> object:
        """Returns what a probe must publish at once. Telemetry waits for the next heartbeat."""
        cards = [replace(card, telemetry=None) for card in self._cards.report()]
        return self._probe, self._driver, self._start_errors, self._tally.fold.events(), cards

    def note_problem(self, reader: str, cause: str | None) -> None:
        """Records why a reader is failing, or with `None` that it works."""
        text = cause and clip(printable(f"{reader}: {cause}"), 400)
        with self._lock:
            if text == self._problems.get(reader):
                return
            if text:
                self._problems[reader] = text
                log().warning("a reader does not work", problem=text)
            else:
                del self._problems[reader]
                log().info("a reader works again", reader=reader)
            self.signals.changed.set()

    def _reset_for_new_boot(self) -> None:
        # Keep the file position, since a log file can outlive the boot.
        self._tally = LogTally(Cursor(place=self._tally.cursor.place), AgentReport())
        self._cards = self._cards.after_reboot()
        self._probe, self._driver = "off", None
        self._set_probed_at(None)
        self._start_errors = ()
        self.signals.scanned.clear()
        self.signals.scan_wanted.set()
        self.signals.probe_wanted.set()

    def _set_probed_at(self, at: datetime | None) -> None:
        self._probed_at = at
        self._probe_stale_at = clock.to_monotonic(at) + _STALE_PROBE_SECONDS if at else math.inf

    def _read_boot_id(self) -> str | None:
        try:
            with open(self._boot_id_file, "rb", buffering=0) as file:
                boot_id = file.read(_MAX_BOOT_ID_BYTES).decode(errors="replace").strip()
        except OSError as error:
            self.note_problem("boot id", cannot_read(self._boot_id_file, error))
            return None
        unknown = not boot_id and not self.boot_id
        self.note_problem("boot id", f"{self._boot_id_file} is empty" if unknown else None)
        return boot_id

    def _read_users(self) -> None:
        try:
            self._cards.users = self._checkpoint.users()
        except (OSError, InputError) as error:
            self.note_problem("kubelet checkpoint", cannot_read(self._checkpoint.path, error))
        else:
            self.note_problem("kubelet checkpoint", None)


def cannot_read(path: str, error: Exception) -> str:
    return f"cannot read {path}: {describe_error(error)}"
