"""Follows the provider's log through the API server, for its orders, drops and snapshots.

The log costs the provider nothing. With it, a release needs no read of `/status`.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from akash_ext.api.facts import Pod
from akash_ext.config import ProviderConfig
from akash_ext.errors import Unavailable, Waiting
from akash_ext.kube.api import PODS, ApiError
from akash_ext.kube.client import Kube
from akash_ext.sources.provider.log_lines import (
    NOT_UNDERSTOOD,
    FormatCheck,
    Line,
    last_error,
    may_matter,
    parse_line,
)
from akash_ext.sources.provider.orders import OrderLedger
from akash_ext.sources.provider.poller import Poller
from akash_ext.sources.world import SourceState, World
from akash_ext.threads import keep_trying

SOURCE = "provider-log"
_BACKLOG_LINES = 50_000
_ENDED_ORDERS = 100
# A panic is followed by the stacks of its goroutines.
_LAST_LINES = 500
# Reconnect after this much silence: a stalled stream looks the same as an idle provider.
_SILENCE_SECONDS = 15 * 60
_STEADY_SECONDS = 5
# A reservation this much older than a read of `/status` must be in that read.
_SURELY_LISTED = timedelta(minutes=1)
_LOOK_FOR_POD_SECONDS = 0.5


class LiveLog:
    def __init__(self, config: ProviderConfig, kube: Kube, world: World, provider: Poller) -> None:
        self.pushed = threading.Event()
        """Set whenever the provider takes a snapshot from the inventory operator."""
        self._config = config
        self._kube = kube
        self._world = world
        self._provider = provider
        self._path = PODS.path(config.namespace, f"{config.name}-0") + "/log"
        self._timeout = kube.config.timeout_seconds
        self._exit_read: str | None = None
        self._container = "provider"
        self._ledger = OrderLedger(_ENDED_ORDERS)
        self._bookmark = _Bookmark()
        self._format = FormatCheck()
        self._process: tuple[str, int] | None = None
        if config.follow_log:
            world.set_source(SOURCE, "unknown", Waiting())

    def read_once(self) -> None:
        """Reads the log for `check`, where it is optional: an unreadable log counts as absent."""
        if not self._config.follow_log:
            return
        try:
            self._catch_up()
        except Unavailable as error:
            self._set_state("absent", str(error))

    def follow(self, stop: threading.Event) -> None:
        def attempt() -> float:
            if not self._provider_runs():
                return _LOOK_FOR_POD_SECONDS
            began = time.monotonic()
            try:
                self._catch_up()
                self._listen()
            except Unavailable as error:
                if time.monotonic() - began < _SILENCE_SECONDS and not stop.is_set():
                    self._set_state("unknown", error)
            raise Unavailable("the stream has ended")

        if self._config.follow_log:
            keep_trying(stop, attempt, longest=30, steady=_STEADY_SECONDS)

    def _provider_runs(self) -> bool:
        """Returns whether the provider's pod runs, from the pod watch and without a request."""
        known = self._world.sources["kubernetes"].state == "ok"
        pod = self._notice_restart()
        if pod is None:
            if known:
                self._set_state("absent")
        elif pod.running_since is None:
            self._set_state("unknown", f"the pod {pod.name} is not running")
        elif self._world.sources[SOURCE].state == "absent":
            self._set_state("unknown", Waiting())
        return bool(pod and pod.running_since)

    def read_last_error(self) -> None:
        """Reads the provider's last error, once for each exit. A failure to read it is ignored."""
        pod = self._world.cluster.provider_pod
        exit = pod and pod.last_exit
        if not self._config.follow_log or not pod or not exit or exit.id == self._exit_read:
            return
        self._exit_read, error = exit.id, None
        query = {"tailLines": str(_LAST_LINES), "previous": str(bool(exit.restarted_at)).lower()}
        query |= {"container": exit.container} if exit.container else {}
        with suppress(Unavailable), self._kube.lines(self._path, query, self._timeout) as lines:
            error = last_error(lines)
        self._world.update(provider_error=error)

    def _notice_restart(self) -> Pod | None:
        self.read_last_error()
        pod = self._world.cluster.provider_pod
        process = (pod.uid, pod.restart_count) if pod and pod.running_since else None
        if process != self._process:
            self._process = process
            self._ledger.restart(self._world.clock())
            self._publish()
            if not self._world.is_waiting("provider"):
                self._provider.read_soon()
        return pod

    def _set_state(self, state: SourceState, cause: Exception | str | None = None) -> None:
        with self._world.lock:
            self._world.set_source(SOURCE, state, cause)
            self._publish()

    def _publish(self) -> None:
        current = self._world.sources[SOURCE].state == "ok"
        dropped = self._ledger.dropped if current else None
        bidding = self._ledger.tally.bidding if current else self._world.cluster.bidding
        self._world.update(orders=self._ledger.orders, dropped=dropped, bidding=bidding)

    def _catch_up(self) -> None:
        """Reads the backlog, and publishes only at its end: halfway, old orders look reserved."""
        # A restarted provider may have another format. An empty log keeps the last result.
        self._format = FormatCheck(is_understood=self._format.is_understood)
        for line in self._lines(follow=False):
            self._ledger.note(line)
        self._report_format()

    def _report_format(self) -> None:
        is_understood = self._format.is_understood
        with self._world.lock:
            self._world.update(log_not_understood=not is_understood)
            if is_understood:
                self._set_state("ok")
            else:
                self._set_state("unknown", NOT_UNDERSTOOD)

    def _listen(self) -> None:
        for line in self._lines(follow=True):
            self._notice_restart()
            if line.step == "seen" and line.at:
                self._forget_missed_releases(line.at)
            dropped = self._ledger.dropped
            self._ledger.note(line)
            self._publish()
            if line.step == "snapshot":
                self.pushed.set()
            elif line.step == "released" and self._ledger.dropped == dropped:
                # The log does not show whether this release has leaked capacity.
                self._provider.read_soon()

    def _forget_missed_releases(self, now: datetime) -> None:
        """Releases the orders that `/status` lacks, since a log rotation can lose lines."""
        cluster = self._world.cluster
        if not cluster.status or cluster.status.pending or not cluster.knows("provider"):
            return
        if cluster.status_read_at:
            now -= self._world.clock() - cluster.status_read_at
        for id, order in list(self._ledger.held.items()):
            aged = order.reserved_at and now - order.reserved_at > _SURELY_LISTED
            if aged and (order.outcome != "won" or not cluster.status.active):
                self._ledger.note(Line("released", id, None))

    def _lines(self, *, follow: bool) -> Iterator[Line]:
        try:
            yield from self._read(follow=follow)
        except ApiError as error:
            if not self._container or f"container {self._container} is not valid" not in str(error):
                raise
            # The provider was installed without the chart. A pod's only container need not be
            # named.
            self._container = ""
            yield from self._read(follow=follow)

    def _read(self, *, follow: bool) -> Iterator[Line]:
        query = {"timestamps": "true", "follow": str(follow).lower(), **self._bookmark.query()}
        query |= {"container": self._container} if self._container else {}
        silence = _SILENCE_SECONDS if follow else self._timeout
        with self._kube.lines(self._path, query, silence) as texts:
            for text in texts:
                line = parse_line(text) if may_matter(text) else None
                was_understood = self._format.is_understood
                self._format.note(text, line)
                if follow and self._format.is_understood != was_understood:
                    self._report_format()
                if line and self._bookmark.passes(line):
                    yield line


class _Bookmark:
    """Skips repeated lines. Kubernetes resumes a log at a whole second, and sends it again."""

    def __init__(self) -> None:
        self._second: datetime | None = None
        self._read: set[Line] = set()

    def query(self) -> dict[str, str]:
        if self._second is None:
            return {"tailLines": str(_BACKLOG_LINES)}
        return {"sinceTime": f"{self._second:%Y-%m-%dT%H:%M:%SZ}"}

    def passes(self, line: Line) -> bool:
        """Returns whether the line is new, and moves the bookmark to it."""
        if line in self._read:
            return False
        # Move backwards too, or a resume would skip lines after the node's clock was set back.
        if line.at and (second := line.at.replace(microsecond=0)) != self._second:
            self._second, self._read = second, set()
        self._read.add(line)
        return True
