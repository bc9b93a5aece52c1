"""The agent as a whole. Each reader has a thread, so one that hangs stalls nothing else."""

import threading
import time
from collections.abc import Callable

from akash_ext.agent import clock
from akash_ext.agent.lease import AgentLease
from akash_ext.agent.log_follower import LogFollower
from akash_ext.agent.observations import Observations, cannot_read
from akash_ext.agent.probes import Probes
from akash_ext.agent.publisher import Publisher
from akash_ext.agent.sysfs import ListedCard, PciBus
from akash_ext.config import Config
from akash_ext.kube.client import Kube
from akash_ext.log import log

_BOOT_CHECK_SECONDS = 0.5
_LAST_WRITE_SECONDS = 0.7
# A card that is being reset drops off the bus for a moment.
_SECOND_LOOK_SECONDS = 1.0
_PROBE_GAP_SECONDS = 2.0
_PROBE_RETRY_SECONDS = 60.0


class Agent:
    def __init__(self, config: Config, node: str) -> None:
        self._config = config.agent
        self._kube = Kube(config.kubernetes)
        self._seen = Observations(config.agent)
        self._bus = PciBus(config.agent.sysfs)
        self._probes = Probes(config.agent)
        heartbeat = config.agent.heartbeat_seconds
        lease = AgentLease(self._kube, config.state.namespace, node, heartbeat)
        self._publisher = Publisher(lease, self._seen, heartbeat)
        self._ending = threading.Event()

    def run(self, stop: threading.Event) -> bool:
        """Until `stop` is set. False if a part crashed: a heartbeat without it would be a lie."""
        self._start(LogFollower(self._config.kernel_log, self._seen).run)
        self._start(self._scan_bus)
        self._start(self._probe_cards)
        publishing = self._start(self._publisher.run)
        while not stop.wait(_BOOT_CHECK_SECONDS) and not self._ending.is_set():
            if self._seen.signals.restored.is_set():
                self._seen.check_boot()
        crashed = self._ending.is_set()
        self._ending.set()
        self._probes.close()
        self._publisher.wake()
        publishing.join(_LAST_WRITE_SECONDS)
        self._kube.close()
        return not crashed

    def _start(self, part: Callable[[threading.Event], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                part(self._ending)
            except Exception:
                log().exception("the agent has crashed", part=part.__qualname__)
                self._ending.set()

        thread = threading.Thread(target=guarded, name=part.__qualname__, daemon=True)
        thread.start()
        return thread

    def _scan_bus(self, stop: threading.Event) -> None:
        seen, signals = self._seen, self._seen.signals
        signals.restored.wait()
        while not stop.is_set():
            signals.scan_wanted.clear()
            boot_id, listed = seen.boot_id, self._list_cards()
            if listed is not None and signals.scanned.is_set() and seen.would_lose(listed):
                stop.wait(min(_SECOND_LOOK_SECONDS, self._config.scan_seconds))
                listed = self._list_cards()
            seen.note_scan(listed, boot_id)
            signals.scan_wanted.wait(self._config.scan_seconds)

    def _list_cards(self) -> dict[str, ListedCard] | None:
        try:
            listed = self._bus.scan()
        except OSError as error:
            self._seen.note_problem("sysfs", cannot_read(error.filename or self._bus.folder, error))
            return None
        self._seen.note_problem("sysfs", None)
        return listed

    def _probe_cards(self, stop: threading.Event) -> None:
        seen, period = self._seen, self._config.probe_seconds
        seen.signals.restored.wait()
        while not stop.is_set():
            # Errors of cards that give no address are placed by what the bus lists.
            seen.signals.scanned.wait(_SECOND_LOOK_SECONDS)
            seen.signals.probe_wanted.clear()
            boot_id, began, started = seen.boot_id, clock.now(), time.monotonic()
            result = self._probes.run()
            if stop.is_set():
                return
            seen.note_probe(result, began, boot_id)
            settled = result.state in ("ok", "off") and not result.problem
            seen.signals.probe_wanted.wait(period if settled else min(period, _PROBE_RETRY_SECONDS))
            stop.wait(max(0, started + min(_PROBE_GAP_SECONDS, period) - time.monotonic()))
