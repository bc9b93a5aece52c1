"""The headline. It is green only for what has been read, lately, and judged (safety rule 11)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from akash_ext.api.findings import HOST, Severity
from akash_ext.api.helpers import counted
from akash_ext.hooks.tracker import Tracked
from akash_ext.sources.world import World
from akash_ext.web.backend import Backend, Status
from akash_ext.web.operator.page.wording import span

# Kubernetes is asked after 4 s of silence, and may take a moment.
_SILENT_SECONDS = 6
# An idle loop turns every second.
_STALLED_SECONDS = 5


@dataclass(frozen=True)
class Doubt:
    """Why the rest of the page may be wrong, or lack something."""

    title: str
    text: str
    tone: Severity = "warning"
    outdates: bool = False
    """All that the page shows of the cluster is only as last seen."""


@dataclass(frozen=True)
class Sight:
    """How well the host sees at this moment."""

    status: Status
    silence: float | None
    """Seconds since Kubernetes last answered."""
    doubts: list[Doubt]
    """The gravest first."""

    @property
    def outdated(self) -> bool:
        return any(doubt.outdates for doubt in self.doubts)

    @property
    def unconfirmed(self) -> list[Tracked]:
        """Without the unknown sources, which `doubts` names."""
        return [
            each
            for each in self.status.awaiting
            if (each.finding.plugin, each.finding.code) != (HOST, "source-unknown")
        ]


def sight_of(backend: Backend) -> Sight:
    contact = backend.world.contact
    silence = contact.silence() if contact else None
    status = backend.status()
    return Sight(status, silence, list(_doubts(backend, status, silence or 0)))


def headline(
    sight: Sight, world: World, severities: Sequence[Severity], troubled_leases: int
) -> tuple[str, str]:
    """Its tone and its words. `severities` are those of the open incidents."""
    counts = Counter(severities)
    said = [doubt.title for doubt in sight.doubts[:1]]
    said += [f"{counts['critical']} critical"] if counts["critical"] else []
    said += [counted(counts["warning"], "warning")] if counts["warning"] else []
    if said:
        grave = counts["critical"] or any(doubt.tone == "critical" for doubt in sight.doubts)
        return "critical" if grave else "warning", ", ".join(said)
    nodes = world.cluster.nodes.values()
    if suspected := sum(not each.finding.namespace for each in sight.unconfirmed):
        return "warning", f"{counted(suspected, 'finding')} to be confirmed"
    if worked_on := sum(bool(node.maintenance_until) for node in nodes):
        return "info", f"{counted(worked_on, 'node')} under maintenance"
    if down := sum(not node.ready for node in nodes):
        return "warning", f"{counted(down, 'node')} not ready"
    if troubled_leases or sight.unconfirmed:
        return "info", "No fault on the nodes or in the inventory"
    return "ok", "All is well"


def notices(status: Status, world: World) -> Iterator[str]:
    """Why nothing is done."""
    if pause := world.control.paused:
        why = f" ({pause.reason})" if pause.reason else ""
        since = f"{pause.since:%Y-%m-%d %H:%M %Z}"
        yield f"Paused since {since}{why}. Nothing is done until `akash-ext resume`."
    if status.dry_run:
        yield "This is a dry run. Nothing is written to the cluster."
    elif leader := status.other_leader:
        yield f"This copy stands by. The actions are on the page of the leader, {leader}."


def _doubts(backend: Backend, status: Status, silence: float) -> Iterator[Doubt]:
    world = backend.world
    unknown = {name: s.error or "" for name, s in world.sources.items() if s.is_unknown()}
    causes = set(unknown.values())
    if status.seconds_since_turn > _STALLED_SECONDS:
        text = f"Nothing has been judged for {span(status.seconds_since_turn)}."
        text += " Restart akash-ext." * status.stuck
        yield Doubt("akash-ext has stalled", text, "critical", outdates=True)
    incidents = backend.incidents()
    # Its first turn counts the GPUs, unless Kubernetes is unknown.
    reporting = backend.reporting()
    if not reporting or not (reporting.gpus or "kubernetes" in unknown):
        yield Doubt("Starting", "Nothing has been judged yet.", outdates=True)
    if "kubernetes" in unknown and (incidents or not world.is_waiting("kubernetes")):
        yield Doubt("Kubernetes cannot be read", unknown["kubernetes"], "critical", outdates=True)
        # What it has taken down with it is no news.
        unknown = {name: why for name, why in unknown.items() if why != unknown["kubernetes"]}
    elif silence > _SILENT_SECONDS:
        text = f"Its last answer came {span(silence)} ago. The page shows what was true then."
        yield Doubt("Kubernetes does not answer", text, "critical", outdates=True)
    if world.cluster.provider_stopped:
        unknown = {n: why for n, why in unknown.items() if n not in ("provider", "provider-log")}
        text = "It is scaled to 0, so nothing is on sale and its inventory is left alone."
        yield Doubt("The provider is stopped", text)
    elif "provider" in unknown and not world.is_waiting("provider"):
        yield Doubt("The provider's offer cannot be read", unknown.pop("provider"), "critical")
    if unknown:
        text = "; ".join(f"{name}: {why}" for name, why in unknown.items())
        yield Doubt("Not everything can be seen", text)
    if incidents and status.not_ready and status.not_ready not in causes:
        yield Doubt("akash-ext is not ready", status.not_ready)
    if not any(plugin.enabled for plugin in status.plugins):
        yield Doubt("Nothing is checked", "No plugin is enabled.")
