"""The base class of actions. Each action is a subclass of `Job`, listed in `planner.JOBS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec import Struct

from akash_ext.actions.budgets import Budgets
from akash_ext.api.facts import Node
from akash_ext.api.findings import HOST, Action, Outcome, Request, action_name
from akash_ext.config import Config
from akash_ext.hooks.tracker import Progress
from akash_ext.kube.permissions import Permission
from akash_ext.sources.provider.reader import ProviderReader
from akash_ext.sources.world import World

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

R = TypeVar("R", bound=Request)
DAY = timedelta(days=1)
LOOK_AGAIN = timedelta(seconds=2)


class Context(Struct, frozen=True):
    """The configuration and facts from which jobs are decided."""

    config: Config
    world: World
    declared: Mapping[str, Action]
    """The plugins' own actions, as `plugin/name`."""


class Target(Struct, frozen=True):
    """The clients with which a job is performed."""

    kube: "Kube"
    provider: ProviderReader
    recheck: Callable[[], None]
    """For a long job to call between its steps. It raises once the job is no longer allowed."""


class Refusal(Struct, frozen=True):
    reason: str
    lasting: bool = False
    """Only a new configuration can end the refusal, so the next remedy is tried."""
    quiet: bool = False
    """The refusal is not logged."""
    look_again: bool = False
    """The refusal must be polled, since it can end while `Guard.circumstances` stays the same."""


@dataclass(frozen=True, kw_only=True)
class Job(ABC, Generic[R]):
    """A request, with the plugin that made it and the node or namespace that it is about."""

    request: R
    context: Context
    plugin: str = HOST
    node_name: str = ""
    namespace: str = ""

    needs: ClassVar[tuple[str, ...]] = ("kubernetes", "state")
    """The job waits while one of these sources is unknown."""
    at_most_once: ClassVar[bool] = False
    """After a crash during the job it counts as done, and is not repeated."""
    needs_state_stored: ClassVar[bool] = False
    """The store is flushed before the job runs."""
    pooled: ClassVar[bool] = False
    """There can be thousands of such jobs, so they share a thread pool."""
    follow_up: ClassVar[bool] = False
    """No plugin requested the job. Its request only names the action that it follows."""

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        """Yields the RBAC permissions that the action and its follow-ups need."""
        return iter(())

    @property
    @abstractmethod
    def summary(self) -> str:
        """What the job does, worded to follow "would"."""

    @property
    def words(self) -> tuple[str, str]:
        """The job's name in alerts, and their text once it has run. Empty if alerts omit it."""
        return "", ""

    @abstractmethod
    def perform(self, target: Target) -> Outcome:
        """Do the work, off the loop.

        Raise `Deferred` to be retried later; any other error fails.
        """

    def simulate(self) -> Outcome:
        """Change the facts as `perform` would. Only a `Replay` calls it."""
        return "unknown"

    @property
    def action(self) -> str:
        return action_name(self.request, self.plugin)

    @property
    def current_node(self) -> Node | None:
        """The job's node as it is now, or `None` if it is gone."""
        return self.context.world.cluster.nodes.get(self.node_name)

    @property
    def request_key(self) -> str:
        """Identifies the work within one finding. Progress is stored under this key."""
        return self.action

    @property
    def key(self) -> str:
        """Identifies the work across findings, which share one run."""
        return self.request_key

    @property
    def lane(self) -> str:
        """Jobs of one lane run one at a time."""
        return self.action

    @property
    def disruptive(self) -> bool:
        """Whether the job spends a stored budget, and is blocked while the state is damaged."""
        return True

    @property
    def waits_for_maintenance(self) -> bool:
        """Whether the job is blocked while its node is under maintenance."""
        return True

    @property
    def waits_for_provider(self) -> bool:
        """Whether the job is blocked while the provider is scaled to 0."""
        return False

    @property
    def is_screened(self) -> bool:
        """Whether a plugin's `screen_action` may block the job."""
        return True

    @property
    def has_work(self) -> bool:
        return True

    @property
    def settle(self) -> timedelta:
        """How long the job, as a remedy, gets to show an effect."""
        return getattr(self.request, "settle", timedelta(0))

    def due_again(self, progress: Progress) -> datetime | None:
        """Returns when to repeat a request that has been carried out, if ever."""
        return None

    def refusal(self) -> Refusal | None:
        """Returns the job's own reason not to run. It is asked after the guard's checks."""
        return None

    def spend(self, budgets: Budgets) -> None:
        """Spend from the budgets before the job runs. Raises `Deferred` if too little is left."""

    def give_back(self, budgets: Budgets) -> None:
        """Release what the job had reserved, after it has run."""


AnyJob = Job[Any]


def digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()
