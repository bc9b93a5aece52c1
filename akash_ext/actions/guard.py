"""The only road to an action."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

from akash_ext.actions.jobs import Job, Performer
from akash_ext.actions.recount import RECOUNTS, upsets_the_count
from akash_ext.config.schema import ActionsConfig
from akash_ext.contract.requests import (
    Cordon,
    DeleteDeadPods,
    Outcome,
    PluginAction,
    PublishEvent,
    RefreshInventory,
    RestartInventory,
)
from akash_ext.errors import Unavailable
from akash_ext.hooks.plugin import Plugin
from akash_ext.sources.world import World
from akash_ext.state.budgets import Budget, Budgets, Deferred
from akash_ext.state.store import Store

_DAY = timedelta(days=1)
_SOON = timedelta(seconds=1)
_OUTCOMES = ("worked", "no-effect", "unknown")


@dataclass(frozen=True, kw_only=True)
class Standing:
    """This copy's right to act, apart from what the cluster's facts say."""

    dry_run: bool = False
    leading: bool = True
    damaged: str | None = None
    newer_format: str | None = None


@dataclass(frozen=True)
class Refusal:
    reason: str
    lasting: bool = False
    """Only a new configuration can change it, so the next remedy gets its turn."""
    quiet: bool = False
    """Not worth a line in the log."""


class Guard:
    def __init__(
        self,
        config: ActionsConfig,
        world: World,
        plugins: Mapping[str, Plugin],
        *,
        standing: Callable[[], Standing],
        store: Store,
        budgets: Budgets,
        performer: Performer,
    ) -> None:
        self._config = config
        self._world = world
        self._plugins = plugins
        self._standing = standing
        self._store = store
        self._budgets = budgets
        self._refresh_budgets = Budgets(world.clock)
        self._performer = performer

    @property
    def circumstances(self) -> object:
        """Changes whenever a refusal may have ended."""
        world, cluster = self._world, self._world.cluster
        states = [source.state for source in world.sources.values()]
        operator = cluster.inventory_operator
        return self._standing(), world.control.paused, cluster.provider_stopped, states, operator

    def refusal(self, job: Job) -> Refusal | None:
        standing, world = self._standing(), self._world
        if not standing.leading and not standing.dry_run:
            return Refusal("this copy is not the leader", quiet=True)
        if job.action not in self._config.allow:
            return Refusal(f"{job.action} is not in actions.allow", lasting=True)
        if standing.dry_run:
            return Refusal("this is a dry run", lasting=True)
        if world.control.paused:
            return Refusal("akash-ext is paused")
        if standing.newer_format:
            return Refusal("the stored state is of a newer format")
        if standing.damaged and is_disruptive(job):
            return Refusal("the stored state was found damaged")
        needed = ["kubernetes", "state"]
        if isinstance(job.request, RefreshInventory | RestartInventory):
            needed.append("provider-workload")
        for name in needed:
            if world.sources[name].state == "unknown":
                return Refusal(f"the source {name} is unknown", quiet=True)
        return self._refusal_on_facts(job)

    def run(self, job: Job, sources: frozenset[str]) -> Outcome:
        """Off the loop. `sources` are those that the findings behind the job rest on."""
        self._recheck(job, sources)
        if is_disruptive(job) and not isinstance(job.request, Cordon):
            # The dead pods' history, and the record of this attempt, must survive a crash.
            self._store.flush()
        if budget := self._budget(job):
            budgets = self._budgets if is_disruptive(job) else self._refresh_budgets
            budgets.spend(budget, max(1, len(job.pods)), job.change.slot if job.change else None)
            if job.node and not job.node.awaits_recount and upsets_the_count(job.pods):
                budgets.spend(RECOUNTS)
            self._recheck(job, sources)
        outcome = self._perform(job, sources)
        if job.change and job.change.step == "lift":
            self._free_slot(job)
        return outcome

    def _recheck(self, job: Job, sources: frozenset[str]) -> None:
        """Time passes in a queue and in writing, and this process may have been frozen."""
        if refusal := self.refusal(job):
            raise Deferred(refusal.reason, _SOON)
        for name in sources:
            if self._world.sources[name].state == "unknown":
                raise Deferred(f"the source {name} is unknown", _SOON)

    def _refusal_on_facts(self, job: Job) -> Refusal | None:
        request, cluster = job.request, self._world.cluster
        if isinstance(request, PublishEvent) and not self._world.leases.is_live(
            job.namespace or ""
        ):
            return Refusal(f"{job.namespace} is not a live lease", quiet=True)
        inventory_remedy = isinstance(request, RefreshInventory | RestartInventory) or (
            isinstance(request, DeleteDeadPods) and not request.only_while_cordoned
        )
        if inventory_remedy and cluster.provider_stopped:
            return Refusal("the provider is scaled to 0")
        if isinstance(request, RestartInventory) and not (job.pods and job.pods[0].ready):
            return Refusal("the inventory operator has no running pod to restart")
        if isinstance(request, DeleteDeadPods) and request.only_while_cordoned:
            node = cluster.nodes.get(job.node.name or "") if job.node else None
            if not node or not node.unschedulable:
                return Refusal("the node is not cordoned")
        return None

    def _budget(self, job: Job) -> Budget | None:
        config, request, name = self._config, job.request, job.action
        if isinstance(request, RefreshInventory):
            # A short window, so that a burst cannot use up a minute's worth and then starve.
            burst = ceil(config.refreshes_per_minute / 12)
            window = timedelta(minutes=burst / config.refreshes_per_minute)
            return Budget(name=name, limit=burst, window=window, is_pace=True)
        if not is_disruptive(job):
            return None
        if isinstance(request, RestartInventory):
            cooldown = timedelta(seconds=config.restart_cooldown_seconds)
            return Budget(name=name, limit=config.restarts_per_day, window=_DAY, cooldown=cooldown)
        if isinstance(request, DeleteDeadPods):
            limit = config.deletes_per_minute
            return Budget(name=name, limit=limit, window=timedelta(minutes=1), is_pace=True)
        if isinstance(request, PluginAction):
            own = self._plugins[job.plugin].actions[request.name]
            return Budget(name=name, limit=own.per_day, window=_DAY, cooldown=own.cooldown)
        return self._cordon_budget

    @property
    def _cordon_budget(self) -> Budget:
        return Budget(name="cordon", limit=self._config.cordons_per_hour, window=timedelta(hours=1))

    def _perform(self, job: Job, sources: frozenset[str]) -> Outcome:
        if not isinstance(job.request, PluginAction):
            return self._performer.perform(job, lambda: self._recheck(job, sources))
        outcome = self._plugins[job.plugin].actions[job.request.name].run(job.request.arguments)
        if outcome not in _OUTCOMES:
            raise TypeError(f"it answered with none of {_OUTCOMES}")
        return outcome

    def _free_slot(self, job: Job) -> None:
        # The lift is done, and a slot lapses by itself.
        with suppress(Unavailable):
            self._budgets.free_slot(self._cordon_budget, (job.node and job.node.name) or "")


def is_disruptive(job: Job) -> bool:
    if job.change:
        return job.change.step == "set"
    return not (job.is_recount or isinstance(job.request, PublishEvent | RefreshInventory))
