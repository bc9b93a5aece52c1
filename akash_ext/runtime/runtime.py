"""A running host: its sources, its claim to lead, and the engine that goes with that claim."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from akash_ext.actions.guard import Guard, Standing
from akash_ext.actions.performer import ClusterPerformer
from akash_ext.actions.refresh import Refresher
from akash_ext.clock import Clock
from akash_ext.config.schema import Config
from akash_ext.contract.findings import Change, Finding
from akash_ext.engine import gaps
from akash_ext.engine.bids import Bids
from akash_ext.engine.engine import Engine
from akash_ext.engine.journal import Journal
from akash_ext.errors import Unavailable
from akash_ext.facts.orders import Order
from akash_ext.hooks.loader import HOST
from akash_ext.hooks.notifier import Notifier
from akash_ext.hooks.plugin import Plugin
from akash_ext.kube.client import Kube
from akash_ext.runtime.chores import RightsCheck, Scribe
from akash_ext.sources.kubernetes import WAITING
from akash_ext.sources.live import LiveSources
from akash_ext.sources.world import World
from akash_ext.state.budgets import StoredBudgets
from akash_ext.state.election import Election
from akash_ext.state.records import INCIDENT
from akash_ext.state.shelf import Damaged, NewerFormat, Shelf
from akash_ext.state.store import Store

# The longest that a turn may take: loading the state can wait out two time-outs.
_STUCK_TIMEOUTS = 3
_STUCK_SECONDS = 30


class Runtime:
    """The listeners read it from their own threads, and `screen` is all that they change."""

    def __init__(
        self, config: Config, plugins: Mapping[str, Plugin], clock: Clock, *, dry_run: bool
    ) -> None:
        self.config = config
        self.plugins = plugins
        self.dry_run = dry_run
        self.woken = threading.Event()
        self.world = World(config, clock, self.woken.set)
        self.journal = Journal()
        self.engine: Engine | None = None
        """Absent until the first answers are in. A copy that stands by has one too."""
        self.kube = Kube(config.kubernetes, read_only=dry_run)
        self.sources = LiveSources(self.kube, config, self.world)
        self.election = Election(self.kube, config.state, self.woken.set, self._store_again)
        self.last_turn = time.monotonic()
        self._shelf = Shelf(self.kube, config.state.namespace)
        self._budgets = StoredBudgets(self._shelf)
        self._term: int | None = None
        self._load_error: str | None = None
        self._next_load = 0.0
        self._told: set[str] = set()
        self._bids = Bids(plugins.values(), self.world)
        self._notifiers = [Notifier(p) for p in plugins.values() if p.implements("notify")]
        self._rights = RightsCheck(self.kube, config, self.woken.set)
        self._scribe = Scribe(lambda: self.engine.store if self.engine and self.leading else None)
        self.journal.change_listeners.append(self._notify)

    @property
    def leading(self) -> bool:
        return self._leads_in(self._term)

    @property
    def stuck(self) -> bool:
        longest = max(_STUCK_SECONDS, _STUCK_TIMEOUTS * self.config.kubernetes.timeout_seconds)
        return time.monotonic() - self.last_turn > longest

    @property
    def not_ready(self) -> str | None:
        """A copy that stands by is ready, or a rollout would never replace the leader."""
        for name in ("kubernetes", "state"):
            if error := self.world.sources[name].error:
                return error
        if not self.engine:
            return "starting"
        if self.leading or self.dry_run or self.election.other_leader:
            return None
        return self.election.error or self._load_error or "not leading yet"

    @property
    def plugin_failures(self) -> dict[str, str]:
        failures = {n.plugin.name: cause for n in self._notifiers if (cause := n.failure)}
        failures |= self._bids.screen.failures
        return failures | (self.engine.judge.failures if self.engine else {})

    def screen(self, order: Order) -> str | None:
        """A reason not to bid. A dry run or a pause refuses nothing."""
        if not self.engine or self.dry_run or self.world.control.paused:
            return None
        return self._bids.answer(order, self.engine)

    def background(self) -> list[Callable[[threading.Event], None]]:
        """Each runs on a thread of its own until the event is set."""
        writers = [self.election.run, self._scribe.run, self._rights.run]
        writers += [notifier.run for notifier in self._notifiers]
        return [*self.sources.followers, *([] if self.dry_run else writers)]

    def turn(self) -> None:
        self._choose_engine()
        if self.engine:
            self.engine.turn(list(self._gaps()), self.plugin_failures)
        self.last_turn = time.monotonic()

    def hand_over(self) -> None:
        """Store what is left and let the next copy lead."""
        if self.engine and self.leading:
            self.engine.save_history()
            with suppress(Unavailable):
                self.engine.store.flush()
        self.election.resign()

    def _store_again(self) -> None:
        """Someone has deleted our namespace, and we have made it anew."""
        if self.engine:
            self.engine.store.write_all_again()
        self._budgets.write_again()

    def _leads_in(self, term: int | None) -> bool:
        return self.election.held() and self.election.term == term

    def _choose_engine(self) -> None:
        """Each new term starts from the stored state, which another leader may have changed."""
        if self.engine is None and not self._has_first_answers():
            return
        term = self.election.term if self.election.held() else None
        if self.engine and (term in (None, self._term) or time.monotonic() < self._next_load):
            return
        store = Store(self._shelf, lambda: self._leads_in(term))
        try:
            store.load()
            self._load_error = None
        except Unavailable as error:
            self._load_error, self._next_load = str(error), time.monotonic() + 1
            if self.engine:
                return
            store, term = Store(), None
        # An alert that went out while we could not lead still needs its end.
        unstored = self._told - store.read(INCIDENT).keys()
        for incident in self.engine.open_incidents if self.engine else ():
            if incident.finding.id in unstored and incident.finding.plugin == HOST:
                store.put(INCIDENT, incident.finding.id, incident)
        self.engine, self._term = self._new_engine(store, term), term

    def _has_first_answers(self) -> bool:
        sources = self.world.sources
        waiting = any(sources[name].error == WAITING for name in ("kubernetes", "agents", "state"))
        return not waiting and (self.dry_run or self.election.tried)

    def _new_engine(self, store: Store, term: int | None) -> Engine:
        refresher = Refresher(self.kube, self.config, self.world, self.sources)
        guard = Guard(
            self.config.actions,
            self.world,
            self.plugins,
            standing=lambda: replace(self._standing(store), leading=self._leads_in(term)),
            store=store,
            budgets=self._budgets,
            performer=ClusterPerformer(self.kube, refresher, self.world.clock),
        )
        return Engine(
            self.config,
            self.plugins,
            self.world,
            store=store,
            guard=guard,
            journal=self.journal,
            wake=self.woken.set,
        )

    def _standing(self, store: Store) -> Standing:
        watched = self.sources.kubernetes
        error = watched.control_error
        self._shelf.note_seen(copies := watched.set_aside)
        damaged = sorted({*list(store.damaged), *self._shelf.just_set_aside, *copies})
        if isinstance(error, Damaged):
            damaged.append(f"{error}; akash-ext resume writes it anew")
        return Standing(
            dry_run=self.dry_run,
            damaged=", ".join(damaged) or None,
            newer_format=str(error) if isinstance(error, NewerFormat) else store.newer_format,
        )

    def _gaps(self) -> Iterator[Finding]:
        assert self.engine
        standing = self._standing(self.engine.store)
        yield from gaps.state_findings(standing, self.config.state.namespace)
        yield from gaps.permission_findings(self._rights.missing)
        cause = self.election.error or self._load_error or self._scribe.error
        if cause and not self.dry_run and not standing.newer_format:
            yield gaps.unstored_finding(cause)

    def _notify(self, change: Change) -> None:
        if change.kind == "closed":
            self._told.discard(change.finding.id)
        # Cut off from Kubernetes we cannot lead, and that is the very thing to tell of.
        if not self.dry_run and not self.election.other_leader:
            if change.kind == "opened":
                self._told.add(change.finding.id)
            for notifier in self._notifiers:
                notifier.tell(change)
