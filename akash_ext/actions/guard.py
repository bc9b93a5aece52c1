"""The only road to an action: the checks that every job passes, in their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from akash_ext.actions.budgets import Budgets, Deferred
from akash_ext.actions.job import AnyJob, Context, Refusal
from akash_ext.api.findings import Outcome, Request
from akash_ext.kube.store import Store

_SOON = timedelta(seconds=1)
Screen = Callable[[Request, Sequence[str], bool], str | None]
"""Gets the request, the findings that make it, and whether it is disruptive."""


@dataclass(frozen=True, kw_only=True)
class Mode:
    """This copy's right to act, apart from what the cluster's facts say."""

    dry_run: bool = False
    leading: bool = True
    damaged: str | None = None
    newer_format: str | None = None


@dataclass(frozen=True, kw_only=True)
class Performer:
    """Where jobs land: by default nowhere, as in a dry run."""

    budgets: Budgets
    """What disruptive jobs are paid from."""
    mode: Callable[[], Mode] = lambda: Mode(dry_run=True)
    perform: Callable[[AnyJob, Callable[[], None]], Outcome] | None = None
    """Gets the job, and the check that a long one repeats between its steps."""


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
        """Changes whenever a refusal may have ended."""
        world, cluster = self._world, self._world.cluster
        states = [source.state for source in world.sources.values()]
        mode, operator = self._performer.mode(), cluster.inventory_operator
        return mode, world.control.paused, cluster.provider_stopped, states, operator

    @property
    def is_state_damaged(self) -> bool:
        return self._performer.mode().damaged is not None

    def refusal(self, job: AnyJob) -> Refusal | None:
        """Why the job may not run now."""
        mode, world = self._performer.mode(), self._world
        if not mode.leading and not mode.dry_run:
            return Refusal("this copy is not the leader", quiet=True)
        if job.action not in self._allowed:
            return Refusal(f"{job.action} is not in actions.allow", lasting=True)
        if mode.dry_run:
            return Refusal("this is a dry run", lasting=True)
        if world.control.paused:
            return Refusal("akash-ext is paused")
        node = world.cluster.nodes.get(job.node_name)
        if node and node.maintenance_until and job.waits_for_maintenance:
            return Refusal(f"{node.name} is under maintenance", look_again=True)
        if mode.newer_format:
            return Refusal("the stored state is of a newer format")
        if mode.damaged and job.disruptive:
            return Refusal("the stored state was found damaged")
        for name in job.needs:
            if world.sources[name].state == "unknown":
                return Refusal(f"the source {name} is unknown", quiet=True)
        return job.refusal()

    def screened(self, job: AnyJob, findings: Sequence[str]) -> Refusal | None:
        """On the loop, for a job that nothing else refuses: whether a plugin holds it back."""
        reason = self._screen(job.request, findings, job.disruptive) if job.is_screened else None
        return None if reason is None else Refusal(reason, quiet=not reason, look_again=True)

    def run(self, job: AnyJob, sources: frozenset[str]) -> Outcome:
        """Off the loop. `sources` are those that the findings behind the job rest on."""

        def recheck() -> None:
            # Time passes in a queue and in writing, and this process may have been frozen.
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
