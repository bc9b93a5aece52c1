"""The interface through which the listeners access the running host."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from akash_ext.alerts.incidents import Incidents
from akash_ext.api.facts import Order
from akash_ext.api.findings import Metric
from akash_ext.config import Config
from akash_ext.hooks.tracker import Tracked
from akash_ext.journal import Journal
from akash_ext.reporting.collector import Reporting
from akash_ext.sources.world import World


class PluginState(Struct, frozen=True):
    name: str
    version: str | None
    enabled: bool
    error: str | None


class Status(Struct, frozen=True, kw_only=True):
    """A snapshot of the host's state."""

    dry_run: bool
    leading: bool
    identity: str
    """The replica's name in the leader election."""
    other_leader: str | None
    other_owner: str | None = None
    """The owner of the stored state, if this process only observes."""
    not_ready: str | None
    """The reason why the host is not ready, if any."""
    seconds_since_turn: float
    stuck: bool
    tracked: list[Tracked]
    """The open findings."""
    awaiting: list[Tracked]
    """Findings that have been seen, but have not yet lasted for their `confirm_after`."""
    plugins: list[PluginState]


class Backend(Struct, frozen=True, kw_only=True):
    """The host's state and callbacks. All are safe to use from the listeners' threads."""

    config: Config
    world: World
    journal: Journal
    has_started: Callable[[], bool]
    """Whether the stored state has been loaded."""
    status: Callable[[], Status]
    incidents: Callable[[], Incidents | None]
    """`None` until the host has started."""
    reporting: Callable[[], Reporting | None]
    """GPU availability and history; `None` until the host has started."""
    plugin_metrics: Callable[[], Mapping[str, list[Metric]]]
    screen: Callable[[Order], str | None]
    """Returns a reason not to bid, or `None`."""
    status_document: Callable[[], bytes | None]
    """The provider's latest `/status` body, or `None` if a later read has failed."""
    read_status_soon: Callable[[], None]
