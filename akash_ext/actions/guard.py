"""The checks that every action must pass, in order."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from msgspec import Struct

from akash_ext.actions.budgets import Budgets, Deferred
from akash_ext.actions.job import AnyJob, Context, Refusal
from akash_ext.api.findings import Outcome, Request
from akash_ext.kube.store import Store

_SOON = timedelta(seconds=1)
Screen = Callable[[Request, Sequence[str], bool], str | None]
"""Takes the request, its findings' ids and whether it is disruptive. Returns a reason to wait."""


class Mode(Struct, frozen=True, kw_only=True):
    """Whether this replica may act, apart from the cluster's facts."""

    dry_run: bool = False
    leading: bool = True
    damaged: str | None = None
    newer_format: str | None = None


class Performer(Struct, frozen=True, kw_only=True):
    """What carries out jobs. By default nothing does, as in a dry run."""

    budgets: Budgets
    """The budgets that disruptive jobs spend."""
    mode: Callable[[], Mode] = lambda: Mode(dry_run=True)
    perform: Callable[[AnyJob, Callable[[], None]], Outcome] | None = None
    """Takes the job, and the check that a long job repeats between its steps."""


class Guard:
    def __init__(
        self, context: Context, store: Store, performer: Performer, screen: Screen
    ) -> None:
        self._screen = screen
        self._allowed = context.config.actions.allow
        self._world = context.world
        self._store = store
        self._performer = performer
        self._unstored_budgets = Budgets(context.world.clock)

    @property
    def circumstances(self) -> object:
        """A value that changes whenever a refusal may have ended."""
        world, cluster = self._world, self._world.cluster
        states = [source.state for source in world.sources.values()]
        mode, operator = self._performer.mode(), cluster.inventory_operator
        return mode, world.control.paused, cluster.provider_stopped, states, operator

    @property
    def is_state_damaged(self) -> bool:
        return self._performer.mode().damaged is not None

    def refusal(self, job: AnyJob) -> Refusal | None:
        """Returns why the job may not run now."""
        mode, world = self._performer.mode(), self._world
        if not mode.leading and not mode.dry_run:
            return Refusal("this replica is not the leader", quiet=True)
        if job.action not in self._allowed:
            return Refusal(f"{job.action} is not in actions.allow", lasting=True)
        if mode.dry_run:
            return Refusal("this is a dry run", lasting=True)
        if world.control.paused:
            return Refusal("akash-ext is paused")
        node = job.current_node
        if node and node.maintenance_until and job.waits_for_maintenance:
            return Refusal(f"{node.name} is under maintenance", look_again=True)
        if mode.newer_format:
            return Refusal("the stored state is of a newer format")
        if mode.damaged and job.disruptive:
            return Refusal("the stored state was found damaged")
        for name in job.needs:
            if world.sources[name].state == "unknown":
                return Refusal(f"the source {name} is unknown", quiet=True)
        if job.waits_for_provider and world.cluster.provider_stopped:
            return Refusal("the provider is scaled to 0")
        return job.refusal()

    def screened(self, job: AnyJob, findings: Sequence[str]) -> Refusal | None:
        """Returns a plugin's refusal of a job that the guard allows. Called on the loop."""
        reason = self._screen(job.request, findings, job.disruptive) if job.is_screened else None
        return None if reason is None else Refusal(reason, quiet=not reason, look_again=True)

    def run(self, job: AnyJob, sources: frozenset[str]) -> Outcome:
        """Run the job, off the loop. `sources` are those that its findings depend on."""

        def recheck() -> None:
            # Queueing and storing take time, and this process may have been frozen.
            if refusal := self.refusal(job):
                raise Deferred(refusal.reason, _SOON)
            for name in sources:
                if self._world.sources[name].is_unknown(job.node_name):
                    raise Deferred(f"the source {name} is unknown", _SOON)

        recheck()
        if job.needs_state_stored:
            self._store.flush()
        job.spend(self._performer.budgets if job.disruptive else self._unstored_budgets)
        recheck()
        assert self._performer.perform
        outcome = self._performer.perform(job, recheck)
        job.give_back(self._performer.budgets)
        return outcome
