"""`akash-ext run`: the loop on a live cluster, with its threads, leadership and listeners."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from akash_ext import host_findings
from akash_ext.actions.budgets import StoredBudgets
from akash_ext.actions.guard import Mode, Performer
from akash_ext.actions.job import Target
from akash_ext.actions.planner import action_permissions
from akash_ext.alerts.outbox import MaintenanceSilence, Outbox
from akash_ext.api.facts import Order
from akash_ext.api.findings import Change, Finding
from akash_ext.clock import Clock, SteadyClock
from akash_ext.config import Config
from akash_ext.errors import ConfigError, Unavailable
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.polls import pollers, source_names
from akash_ext.journal import Journal
from akash_ext.kube import election
from akash_ext.kube.api import CONFIG_MAPS, LEASES
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps, Damaged, NewerFormat
from akash_ext.kube.permissions import Permission, PermissionCheck
from akash_ext.kube.store import StateWriter, Store
from akash_ext.log import log
from akash_ext.loop import Loop
from akash_ext.sources.provider.reader import ProviderReader
from akash_ext.sources.readers import READERS, ControlReader, SourceLog, reader_of
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES
from akash_ext.threads import Worker, spawn, spawn_worker
from akash_ext.web.admin import operator_listener
from akash_ext.web.backend import Backend, PluginState, Status
from akash_ext.web.listener import Listener
from akash_ext.web.tenant.listener import tenant_listener

# The longest that a turn may take: loading the state can wait out two time-outs.
_STUCK_TIMEOUTS = 3
_STUCK_SECONDS = 30
_HAND_OVER_SECONDS = 1.0


def needed_permissions(config: Config) -> Iterator[Permission]:
    """Yields the permissions that `run` needs with this configuration. The chart grants them."""
    for reader in READERS:
        yield from reader.permissions(config)
    ours = config.state.namespace
    yield from (Permission(verb, CONFIG_MAPS, ours) for verb in ("get", "create", "update"))
    # RBAC cannot tie `create` to a name.
    yield Permission("create", LEASES, ours)
    yield from (Permission(verb, LEASES, ours, election.NAME) for verb in ("get", "update"))
    yield from action_permissions(config)


class Daemon:
    """Each term of leadership gets a new `Loop`, which starts from the stored state."""

    def __init__(
        self,
        config: Config,
        plugins: Sequence[Plugin],
        clock: Clock,
        candidate: election.Candidate,
        *,
        dry_run: bool,
    ) -> None:
        self._clock = SteadyClock(clock)
        self.world = world = World(config, self._clock, source_names(plugins))
        self.journal = Journal()
        self.loop: Loop | None = None
        """`None` until the sources have first answered. A standby replica has a loop too."""
        self._config, self._plugins, self._dry_run = config, plugins, dry_run
        self._stop = threading.Event()
        self._kube = kube = Kube(config.kubernetes, read_only=dry_run)
        self._readers = [reader(kube, config, world) for reader in READERS]
        self._provider = reader_of(ProviderReader, self._readers)
        self._control = reader_of(ControlReader, self._readers)
        self._pollers = pollers(plugins, world, config.hooks.timeout_seconds)
        self._source_log = SourceLog(world)
        self._configmaps = ConfigMaps(kube, config.state.namespace)
        self._budgets = StoredBudgets(self._configmaps)
        self._election = election.Election(
            kube, config.state, candidate, world.changed.set, self._store_again
        )
        self._writer = StateWriter(lambda: self.loop.store if self.loop and self._leading else None)
        self._permissions = PermissionCheck(kube, needed_permissions(config), world.changed.set)
        self._silence = MaintenanceSilence(lambda: world.cluster, self._notify)
        self.journal.change_listeners.append(self._silence.note_change)
        self._outbox = Outbox(
            plugins, self._may_notify, another_leads=lambda: bool(self._election.other_leader)
        )
        self._term: int | None = None
        self._load_error: str | None = None
        self._next_load = 0.0
        self._notified: set[str] = set()
        self._waited_at = time.monotonic()
        self._listeners: list[Listener] = []
        self._thread: threading.Thread | None = None
        self.backend = Backend(
            config=config,
            world=world,
            journal=self.journal,
            has_started=lambda: self.loop is not None,
            status=self._status,
            incidents=lambda: self.loop.incidents if self.loop else None,
            reporting=lambda: self.loop.reporting if self.loop else None,
            plugin_metrics=lambda: self.loop.hooks.metrics if self.loop else {},
            screen=self._screen,
            status_document=lambda: self._provider.poller.status_document,
            read_status_soon=self._provider.poller.read_soon,
        )

    def start(self) -> None:
        """Start everything. If a listener cannot bind, raises `ConfigError` and starts nothing."""
        self._bind_listeners()
        log().info(
            "starting",
            plugins=[plugin.name for plugin in self._plugins if plugin.enabled],
            allow=[] if self._dry_run else list(self._config.actions.allow),
            dry_run=self._dry_run,
            listen=self._config.http.operator_listen,
        )
        workers: list[Worker] = [reader.follow for reader in self._readers]
        workers += [poller.follow for poller in self._pollers]
        if not self._dry_run:
            workers += [
                self._election.run,
                self._writer.run,
                self._permissions.run,
            ]
            workers += self._outbox.workers()
        for worker in workers:
            spawn_worker("background", worker, self._stop)
        self._thread = spawn_worker("loop", self._run_loops, self._stop)
        for listener in self._listeners:
            listener.start()

    def stop(self) -> None:
        """Returns within about a second, whatever hangs."""
        for listener in self._listeners:
            listener.ask_to_stop()
        self._stop.set()
        self.world.changed.set()
        if self._thread:
            self._thread.join(0.2)
        spawn("hand-over", self._hand_over).join(_HAND_OVER_SECONDS)
        self._kube.close()
        for listener in self._listeners:
            listener.close()
        log().info("stopped")

    def findings(self) -> list[Finding]:
        """Returns the open findings.

        It waits for the first turn, since an empty list would mislead.
        """
        deadline = time.monotonic() + _STUCK_TIMEOUTS * self._config.kubernetes.timeout_seconds
        while not (self.loop and self.loop.has_turned):
            if self._stop.wait(0.02) or time.monotonic() > deadline:
                raise Unavailable(f"nothing has been evaluated yet: {self._not_ready()}")
        if (kubernetes := self.world.sources["kubernetes"]).is_unknown():
            raise Unavailable(f"the cluster cannot be read: {kubernetes.error}")
        return [tracked.finding for tracked in self.loop.tracker.opened]

    def renew_loop(self) -> bool:
        """Create the first loop, or a new term's, if one is due. Returns whether it did."""
        if step := self._clock.pending_step():
            self._follow_clock_step(step)
            return True
        term = self._election.term if self._election.held() else None
        if self.loop is None:
            waiting = any(map(self.world.is_waiting, ("kubernetes", "agents", "state")))
            if waiting or not (self._dry_run or self._election.tried):
                return False
        elif term in (None, self._term) or time.monotonic() < self._next_load:
            return False
        store = Store(SHAPES, self._configmaps, lambda: self._leads_in(term))
        try:
            store.load()
            self._load_error = None
        except Unavailable as error:
            self._load_error, self._next_load = str(error), time.monotonic() + 1
            if self.loop:
                return False
            store, term = Store(SHAPES), None
        if self.loop:
            self.loop.pass_on(self._notified, store)
        self.loop, self._term = self._new_loop(store, term), term
        return True

    def _follow_clock_step(self, step: timedelta) -> None:
        """Replace the loop, to rebuild its deadlines from the shifted stored times."""
        if self.loop:
            self.loop.end_for_clock_step(step)
        self._clock.follow()
        if self.loop:
            self.loop = self._new_loop(self.loop.store, self._term)

    def _run_loops(self, stop: threading.Event) -> None:
        def is_over() -> bool:
            self._source_log.write()
            return stop.is_set() or self.renew_loop()

        while not stop.is_set():
            if self.loop:
                self.loop.run(until=is_over)
            elif not is_over():
                self._waited_at = time.monotonic()
                self.world.changed.wait(1)
                self.world.changed.clear()

    def _new_loop(self, store: Store, term: int | None) -> Loop:
        performer = Performer(
            budgets=self._budgets,
            mode=lambda: replace(self._mode(store), leading=self._leads_in(term)),
            perform=lambda job, recheck: job.perform(Target(self._kube, self._provider, recheck)),
        )
        own_findings = partial(self._own_findings, store)
        return Loop(
            self._config,
            self._plugins,
            self.world,
            store,
            performer,
            self.journal,
            own_findings,
            self._outbox,
            lambda: self._dry_run or self._permissions.has_checked,
        )

    def _bind_listeners(self) -> None:
        http = self._config.http
        try:
            if http.operator_listen:
                self._listeners.append(operator_listener(self.backend))
            if http.tenant_listen:
                self._listeners.append(tenant_listener(http, self.world, self.backend.has_started))
        except ConfigError as error:
            for listener in self._listeners:
                listener.close()
            raise ConfigError(f"{self._config.origin}: {error}") from None

    @property
    def _leading(self) -> bool:
        return self._leads_in(self._term)

    def _leads_in(self, term: int | None) -> bool:
        return self._election.held() and self._election.term == term

    def _hand_over(self) -> None:
        """Store what is left, and let another replica lead."""
        if self.loop and self._leading:
            if self._thread and self._thread.is_alive():
                self.world.save_history(self.loop.store)
            else:
                self.loop.hand_over()
            with suppress(Unavailable):
                self.loop.store.flush()
        self._election.resign()

    def _store_again(self) -> None:
        """Rewrite all state, after our namespace was deleted and created again."""
        if self.loop:
            self.loop.store.write_all_again()
        self._budgets.write_again()

    def _mode(self, store: Store) -> Mode:
        error, copies = self._control.error, self._control.set_aside
        self._configmaps.note_seen(copies)
        damaged = sorted({*list(store.damaged), *self._configmaps.just_set_aside, *copies})
        if isinstance(error, Damaged):
            damaged.append(f"{error}; akash-ext resume writes it anew")
        return Mode(
            dry_run=self._dry_run,
            damaged=", ".join(damaged) or None,
            newer_format=str(error) if isinstance(error, NewerFormat) else store.newer_format,
        )

    def _own_findings(self, store: Store) -> Iterator[Finding]:
        mode, namespace = self._mode(store), self._config.state.namespace
        yield from host_findings.state_findings(mode.damaged, mode.newer_format, namespace)
        yield from host_findings.permission_findings(self._permissions.missing)
        yield from host_findings.failed_plugin_findings(self._outbox.failures)
        if owner := self._election.other_owner:
            yield from host_findings.observer_findings(owner, self._election.other_leader)
        cause = self._election.error or self._load_error or self._writer.error
        if cause and not self._dry_run and not mode.newer_format:
            yield host_findings.unstored_finding(cause)

    def _may_notify(self) -> bool:
        """Whether to send alerts.

        Without Kubernetes nobody is leader, and that must be reported. An observer has its own
        hooks, which the leader does not call.
        """
        is_standby = self._election.other_leader and not self._election.other_owner
        return not self._dry_run and not is_standby

    def _notify(self, change: Change) -> None:
        if change.kind == "closed":
            self._notified.discard(change.finding.id)
        if self._may_notify():
            if change.kind == "opened":
                self._notified.add(change.finding.id)
            self._outbox.post_change(change)

    def _screen(self, order: Order) -> str | None:
        """A dry run refuses nothing."""
        if not self.loop or self._dry_run:
            return None
        return self.loop.bids.refusal(order)

    def _status(self) -> Status:
        loop = self.loop
        failures = self._outbox.failures | (loop.plugin_failures if loop else {})
        idle = time.monotonic() - (loop.last_turn if loop else self._waited_at)
        timeouts = _STUCK_TIMEOUTS * self._config.kubernetes.timeout_seconds
        return Status(
            dry_run=self._dry_run,
            leading=self._leading,
            identity=self._election.identity,
            other_leader=self._election.other_leader,
            other_owner=self._election.other_owner,
            not_ready=self._not_ready(),
            seconds_since_turn=idle,
            stuck=idle > max(_STUCK_SECONDS, timeouts),
            tracked=loop.tracker.opened if loop else [],
            awaiting=loop.tracker.awaiting if loop else [],
            plugins=[
                PluginState(
                    each.name, each.version, each.enabled, failures.get(each.name, each.error)
                )
                for each in sorted(self._plugins, key=lambda plugin: plugin.name)
            ],
        )

    def _not_ready(self) -> str | None:
        """Returns why this replica is not ready.

        A standby is ready, or a rollout would never end.
        """
        for name in ("kubernetes", "state"):
            if error := self.world.sources[name].error:
                return error
        if not self.loop:
            return "starting"
        is_passive = self._dry_run or self._election.other_leader or self._election.other_owner
        if self._leading or is_passive:
            return None
        return self._election.error or self._load_error or "not leading yet"
