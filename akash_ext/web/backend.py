"""What the listeners may see of a running host, and ask of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from akash_ext.alerts.incidents import Incidents
from akash_ext.api.facts import Order
from akash_ext.api.findings import Metric
from akash_ext.config import Config
from akash_ext.hooks.tracker import Tracked
from akash_ext.journal import Journal
from akash_ext.reporting.collector import Reporting
from akash_ext.sources.world import World


@dataclass(frozen=True)
class PluginState:
    name: str
    version: str | None
    enabled: bool
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Status:
    """The host at one moment."""

    dry_run: bool
    leading: bool
    other_leader: str | None
    not_ready: str | None
    """Why, if it is not."""
    seconds_since_turn: float
    stuck: bool
    tracked: list[Tracked]
    """The open findings."""
    awaiting: list[Tracked]
    """Those that have been seen, and have yet to last for their `confirm_after`."""
    plugins: list[PluginState]


@dataclass(frozen=True, kw_only=True)
class Backend:
    """Safe to use from the listeners' threads."""

    config: Config
    world: World
    journal: Journal
    has_started: Callable[[], bool]
    """Whether the stored state has been loaded."""
    status: Callable[[], Status]
    incidents: Callable[[], Incidents | None]
    """With the record, and the GPUs on sale. `None` until it has started."""
    reporting: Callable[[], Reporting | None]
    plugin_metrics: Callable[[], Mapping[str, list[Metric]]]
    screen: Callable[[Order], str | None]
    """Gives a reason not to bid."""
    status_document: Callable[[], bytes | None]
    """The provider's latest `/status` as it came, unless reading it has failed since."""
    read_status_soon: Callable[[], None]
