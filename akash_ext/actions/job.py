"""What every action has in common. An action is one subclass of `Job`, named in `catalog.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import msgspec

from akash_ext.actions.budgets import Budgets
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


@dataclass(frozen=True)
class Context:
    """What jobs are decided on."""

    config: Config
    world: World
    declared: Mapping[str, Action]
    """The plugins' own actions, as `plugin/name`."""


@dataclass(frozen=True)
class Target:
    """What a job is performed on."""

    kube: "Kube"
    provider: ProviderReader
    recheck: Callable[[], None]
    """For a long job to call between its steps. It raises once the job is no longer allowed."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    lasting: bool = False
    """Only a new configuration can change it, so the next remedy gets its turn."""
    quiet: bool = False
    """Not worth a line in the log."""
    look_again: bool = False
    """It may end without any change in the guard's circumstances."""


@dataclass(frozen=True, kw_only=True)
class Job(ABC, Generic[R]):
    """A request, with who asked and about what."""

    request: R
    context: Context
    plugin: str = HOST
    node_name: str = ""
    namespace: str = ""

    needs: ClassVar[tuple[str, ...]] = ("kubernetes", "state")
    """It waits while one of these sources is unknown."""
    at_most_once: ClassVar[bool] = False
    """After a crash in mid-action it counts as done, and is not done a second time."""
    needs_state_stored: ClassVar[bool] = False
    """What is known so far must survive a crash before it runs."""
    pooled: ClassVar[bool] = False
    """Such jobs come by the thousand, so they share a few threads."""
    follow_up: ClassVar[bool] = False
    """Nobody asked for it. Its request only names the action whose last step it is."""

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        """What the action, with its follow-ups, must be allowed on the API server."""
        return iter(())

    @property
    @abstractmethod
    def summary(self) -> str:
        """What it does, to follow "would"."""

    @property
    def words(self) -> tuple[str, str]:
        """For an incident's story: its name, and what it has done. Empty ones stay out of it."""
        return "", ""

    @abstractmethod
    def perform(self, target: Target) -> Outcome:
        """Off the loop. Raises `Deferred` to be asked again later, and anything else on failure."""

    def simulate(self) -> Outcome:
        """In a replay: change the facts as `perform` would."""
        return "unknown"

    @property
    def action(self) -> str:
        return action_name(self.request, self.plugin)

    @property
    def request_key(self) -> str:
        """A finding's requests with one key are the same work. Progress is stored under it."""
        return self.action

    @property
    def key(self) -> str:
        """Findings that ask for jobs with one key share one run of it."""
        return self.request_key

    @property
    def lane(self) -> str:
        """Jobs of one lane run one at a time."""
        return self.action

    @property
    def disruptive(self) -> bool:
        """It is paid from a stored budget, and held while the state is damaged."""
        return True

    @property
    def waits_for_maintenance(self) -> bool:
        """It is held while its node is under maintenance."""
        return True

    @property
    def is_screened(self) -> bool:
        """A plugin's `screen_action` may hold it back."""
        return True

    @property
    def has_work(self) -> bool:
        return True

    @property
    def settle(self) -> timedelta:
        """As a remedy: how long it gets to show an effect."""
        return timedelta(0)

    def due_again(self, progress: Progress) -> datetime | None:
        """As a request that has been carried out: when to repeat it, if ever."""
        return None

    def refusal(self) -> Refusal | None:
        """What speaks against it in the facts, after the guard's own checks."""
        return None

    def spend(self, budgets: Budgets) -> None:
        """Before it is performed. Raises `Deferred` if there is not enough left."""

    def give_back(self, budgets: Budgets) -> None:
        """After it has been performed."""

    def _unless_provider_stopped(self) -> Refusal | None:
        stopped = self.context.world.cluster.provider_stopped
        return Refusal("the provider is scaled to 0") if stopped else None


AnyJob = Job[Any]


def digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()
