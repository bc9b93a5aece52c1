"""The page's headline. It is green only for recently read and evaluated data (safety rule 11)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from akash_ext.api.findings import HOST, Severity
from akash_ext.api.helpers import counted
from akash_ext.hooks.tracker import Tracked
from akash_ext.sources.world import World
from akash_ext.web.backend import Backend, Status
from akash_ext.web.page.formatting import span

# Kubernetes is probed after 4 s without an answer, and the probe takes a moment.
_SILENT_SECONDS = 6
# An idle loop runs once a second.
_STALLED_SECONDS = 5


@dataclass(frozen=True)
class Caveat:
    """A reason why the rest of the page may be wrong or incomplete."""

    title: str
    text: str
    tone: Severity = "warning"
    outdates: bool = False
    """Whether all cluster data on the page is stale."""


@dataclass(frozen=True)
class Visibility:
    """How complete and current the host's data is."""

    status: Status
    silence: float | None
    """Seconds since Kubernetes last answered."""
    caveats: list[Caveat]
    """The most severe first."""

    @property
    def outdated(self) -> bool:
        return any(caveat.outdates for caveat in self.caveats)

    @property
    def unconfirmed(self) -> list[Tracked]:
        """The unconfirmed findings, except unknown sources, which `caveats` covers."""
        return [
            each
            for each in self.status.awaiting
            if (each.finding.plugin, each.finding.code) != (HOST, "source-unknown")
        ]


def visibility_of(backend: Backend) -> Visibility:
    contact = backend.world.contact
    silence = contact.silence() if contact else None
    status = backend.status()
    return Visibility(status, silence, list(_caveats(backend, status, silence or 0)))


def headline(
    visibility: Visibility, world: World, severities: Sequence[Severity], troubled_leases: int
) -> tuple[str, str]:
    """Returns the headline's CSS class and text. `severities` are those of the open incidents."""
    counts = Counter(severities)
    parts = [caveat.title for caveat in visibility.caveats[:1]]
    parts += [f"{counts['critical']} critical"] if counts["critical"] else []
    parts += [counted(counts["warning"], "warning")] if counts["warning"] else []
    if parts:
        critical = counts["critical"] or any(
            caveat.tone == "critical" for caveat in visibility.caveats
        )
        return "critical" if critical else "warning", ", ".join(parts)
    nodes = world.cluster.nodes.values()
    if suspected := sum(not each.finding.namespace for each in visibility.unconfirmed):
        return "warning", f"{counted(suspected, 'finding')} to be confirmed"
    if in_maintenance := sum(bool(node.maintenance_until) for node in nodes):
        return "info", f"{counted(in_maintenance, 'node')} under maintenance"
    if down := sum(not node.ready for node in nodes):
        return "warning", f"{counted(down, 'node')} not ready"
    if troubled_leases or visibility.unconfirmed:
        return "info", "No fault on the nodes or in the inventory"
    return "ok", "All is well"


def notices(status: Status, world: World) -> Iterator[str]:
    """Yields the reasons why this replica takes no actions."""
    if pause := world.control.paused:
        why = f" ({pause.reason})" if pause.reason else ""
        since = f"{pause.since:%Y-%m-%d %H:%M %Z}"
        yield f"Paused since {since}{why}. Nothing is done until `akash-ext resume`."
    if status.dry_run:
        yield "This is a dry run. Nothing is written to the cluster."
    elif owner := status.other_owner:
        yield f"This process only observes, because the stored state belongs to {owner}."
    elif leader := status.other_leader:
        yield f"This replica is on standby. The actions are on the page of the leader, {leader}."


def _caveats(backend: Backend, status: Status, silence: float) -> Iterator[Caveat]:
    world = backend.world
    unknown = {name: s.error or "" for name, s in world.sources.items() if s.is_unknown()}
    causes = set(unknown.values())
    if status.seconds_since_turn > _STALLED_SECONDS:
        text = f"Nothing has been evaluated for {span(status.seconds_since_turn)}."
        if status.stuck:
            text += " Restart akash-ext."
        yield Caveat("akash-ext has stalled", text, "critical", outdates=True)
    incidents = backend.incidents()
    # The loop's first iteration counts the GPUs, unless Kubernetes is unknown.
    reporting = backend.reporting()
    if not reporting or not (reporting.gpus or "kubernetes" in unknown):
        yield Caveat("Starting", "Nothing has been evaluated yet.", outdates=True)
    if "kubernetes" in unknown and (incidents or not world.is_waiting("kubernetes")):
        yield Caveat("Kubernetes cannot be read", unknown["kubernetes"], "critical", outdates=True)
        # Omit the sources that failed with the same error.
        unknown = {name: why for name, why in unknown.items() if why != unknown["kubernetes"]}
    elif silence > _SILENT_SECONDS:
        text = f"Its last answer came {span(silence)} ago. The page shows what was true then."
        yield Caveat("Kubernetes does not answer", text, "critical", outdates=True)
    if world.cluster.provider_stopped:
        unknown = {n: why for n, why in unknown.items() if n not in ("provider", "provider-log")}
        text = "It is scaled to 0, so nothing is for rent and its inventory is left alone."
        yield Caveat("The provider is stopped", text)
    elif "provider" in unknown and not world.is_waiting("provider"):
        yield Caveat("The provider's offer cannot be read", unknown.pop("provider"), "critical")
    if unknown:
        text = "; ".join(f"{name}: {why}" for name, why in unknown.items())
        yield Caveat("Not everything can be seen", text)
    if incidents and status.not_ready and status.not_ready not in causes:
        yield Caveat("akash-ext is not ready", status.not_ready)
    if not any(plugin.enabled for plugin in status.plugins):
        yield Caveat("Nothing is checked", "No plugin is enabled.")
