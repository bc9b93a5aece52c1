"""The agent's threads. Each reader has its own, so a hung reader blocks nothing else."""

import threading

from akash_ext.agent.cards import ListedCard, PciBus
from akash_ext.agent.log_sources import Batch, LogFile, LogStream, Replaced, open_log
from akash_ext.agent.observations import Observations, cannot_read
from akash_ext.agent.probes import Probes
from akash_ext.agent.publisher import AgentLease, Publisher
from akash_ext.agent.reboots import Reboots
from akash_ext.agent.trends import FOLLOW_UP_SECONDS
from akash_ext.clock import system_time
from akash_ext.config import Config
from akash_ext.kube.client import Kube
from akash_ext.log import log
from akash_ext.rates import TokenBucket
from akash_ext.threads import Worker, spawn

_BOOT_CHECK_SECONDS = 0.5
_LAST_WRITE_SECONDS = 0.7
# A card that is being reset drops off the bus for a moment.
_RESCAN_SECONDS = 1.0
_PROBE_GAP_SECONDS = 2.0

_REOPEN_SECONDS = 0.5
# Far larger than the kernel's ring buffer.
_MAX_BUFFERED_BYTES = 8 * 2**20
_BATCH_OVERHEAD_BYTES = 300


class Agent:
    def __init__(self, config: Config, node: str) -> None:
        self._config = config.agent
        self._kube = Kube(config.kubernetes)
        self._observed = Observations(config.agent)
        self._bus = PciBus(config.agent.sysfs)
        self._probes = Probes(config.agent)
        heartbeat = config.agent.heartbeat_seconds
        lease = AgentLease(self._kube, config.state.namespace, node, heartbeat)
        self._reboots = Reboots(config, node, self._kube, self._observed)
        self._publisher = Publisher(lease, self._observed, heartbeat, self._reboots.added_to)
        self._stopping = threading.Event()

    def run(self, stop: threading.Event) -> bool:
        """Runs until `stop` is set. Returns False if a thread crashed.

        A crash stops the whole agent, because its heartbeat would suggest that all readers work.
        """
        self._start(LogFollower(self._config.kernel_log, self._observed).run)
        self._start(self._scan_bus)
        self._start(self._probe_cards)
        self._start(self._reboots.run)
        publishing = self._start(self._publisher.run)
        while not stop.wait(_BOOT_CHECK_SECONDS) and not self._stopping.is_set():
            if self._observed.signals.restored.is_set():
                self._observed.check_boot()
        crashed = self._stopping.is_set()
        self._stopping.set()
        self._probes.close()
        self._observed.signals.publish_now()
        publishing.join(_LAST_WRITE_SECONDS)
        self._kube.close()
        return not crashed

    def _start(self, part: Worker) -> threading.Thread:
        def guarded() -> None:
            try:
                part(self._stopping)
            except Exception:
                log().exception("the agent has crashed", part=part.__qualname__)
                self._stopping.set()

        return spawn(part.__qualname__, guarded)

    def _scan_bus(self, stop: threading.Event) -> None:
        observed, signals = self._observed, self._observed.signals
        signals.restored.wait()
        while not stop.is_set():
            signals.scan_wanted.clear()
            boot_id, listed = observed.boot_id, self._list_cards()
            if listed is not None and signals.scanned.is_set() and observed.would_lose(listed):
                stop.wait(min(_RESCAN_SECONDS, self._config.scan_seconds))
                listed = self._list_cards()
            observed.note_scan(listed, boot_id)
            signals.scan_wanted.wait(self._config.scan_seconds)

    def _list_cards(self) -> dict[str, ListedCard] | None:
        try:
            listed = self._bus.scan()
        except OSError as error:
            self._observed.note_problem(
                "sysfs", cannot_read(error.filename or self._bus.folder, error)
            )
            return None
        self._observed.note_problem("sysfs", None)
        return listed

    def _probe_cards(self, stop: threading.Event) -> None:
        observed, period = self._observed, self._config.probe_seconds
        limit = TokenBucket(1 / min(_PROBE_GAP_SECONDS, period), burst=1)
        observed.signals.restored.wait()
        while not stop.is_set():
            # Errors without an address are matched to the cards that the bus lists.
            observed.signals.scanned.wait(_RESCAN_SECONDS)
            observed.signals.probe_wanted.clear()
            limit.charge(1)
            boot_id, began = observed.boot_id, system_time()
            result = self._probes.run()
            if stop.is_set():
                return
            observed.note_probe(result, began, boot_id)
            observed.signals.probe_wanted.wait(
                period if result.is_settled else min(period, FOLLOW_UP_SECONDS)
            )
            stop.wait(limit.seconds_until())


class LogFollower:
    """Follows the kernel log, and reopens it after a rotation or an error."""

    def __init__(self, path: str, observed: Observations) -> None:
        self._path, self._observed = path, observed
        self._buffer: list[Batch] = []
        self._buffered_bytes = 0
        # Open the log now, so that every later line counts as live, however late it is read.
        self._source = self._open()

    def run(self, stop: threading.Event) -> None:
        backlog = True
        while not stop.is_set():
            if source := self._source or self._open():
                backlog = self._follow_until_closed(source, stop, backlog=backlog)
            if backlog or not source:
                self._flush()
                stop.wait(_REOPEN_SECONDS)

    def _open(self) -> LogFile | LogStream | None:
        try:
            return open_log(self._path)
        except OSError as error:
            self._observed.note_problem("kernel log", cannot_read(self._path, error))
            return None

    def _follow_until_closed(
        self, source: LogFile | LogStream, stop: threading.Event, *, backlog: bool
    ) -> bool:
        """Follows one source. Returns True after a read error, when a backlog may build up."""
        try:
            self._follow(source, stop, backlog=backlog)
        except Replaced:
            pass
        except OSError as error:
            self._observed.note_problem("kernel log", cannot_read(self._path, error))
            return True
        finally:
            source.close()
            self._source = None
        return False

    def _follow(self, source: LogFile | LogStream, stop: threading.Event, *, backlog: bool) -> None:
        if isinstance(source, LogFile):
            # A file keeps its lines, so reading can wait until the stored cursor is loaded.
            self._observed.signals.restored.wait()
            cursor = self._observed.cursor()
            same_boot = cursor.read_at is not None
            self._observed.note_place(
                source.resume(cursor.place, same_boot=same_boot, backlog=backlog)
            )
        works = False
        while not stop.is_set():
            if batch := source.read():
                self._buffer.append(batch)
                self._buffered_bytes += len(batch.text) + _BATCH_OVERHEAD_BYTES
            if not works:
                works = True
                self._observed.note_problem("kernel log", None)
            self._flush()

    def _flush(self) -> None:
        """Passes on the buffered lines, unless the stored cursor has yet to be loaded."""
        restored = self._observed.signals.restored
        if self._buffer and (restored.is_set() or self._buffered_bytes > _MAX_BUFFERED_BYTES):
            restored.wait()
            for batch in self._buffer:
                self._observed.note_lines(batch)
            self._buffer, self._buffered_bytes = [], 0
