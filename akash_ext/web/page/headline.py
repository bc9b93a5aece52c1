"""The page's headline. It is green only for recently read and evaluated data (safety rule 11)."""

from collections.abc import Iterator

from msgspec import Struct

from akash_ext.api.findings import HOST, Severity
from akash_ext.api.helpers import listed
from akash_ext.hooks.tracker import Tracked
from akash_ext.reporting.standing import Item, Standing
from akash_ext.web.backend import Backend, Status
from akash_ext.web.page.formatting import span

# Kubernetes is probed after 4 s without an answer, and the probe takes a moment.
_SILENT_SECONDS = 6
# An idle loop runs once a second.
_STALLED_SECONDS = 5


class Caveat(Struct, frozen=True):
    """A reason why the rest of the page may be wrong or incomplete."""

    title: str
    text: str
    tone: Severity = "warning"
    outdates: bool = False
    """Whether all cluster data on the page is stale."""


class Visibility(Struct, frozen=True):
    """How complete and current the host's data is."""

    status: Status
    silence: float | None
    """Seconds since Kubernetes last answered; `None` if it never has."""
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
    caveats = list(_caveats(backend, status, silence or 0))
    return Visibility(status, silence if contact and contact.has_answered else None, caveats)


def headline(visibility: Visibility, standing: Standing | None) -> tuple[str, str]:
    """Returns the headline's CSS class and text."""
    caveats = [Item(each.title, each.text, each.tone) for each in visibility.caveats]
    if standing is None:
        return caveats[0].severity, caveats[0].text
    of_leases = (each for each in visibility.status.tracked if each.finding.namespace)
    others = [each.finding for each in (*visibility.unconfirmed, *of_leases)]
    return standing.headline(caveats, others)


def notices(status: Status, standing: Standing | None) -> Iterator[str]:
    """Yields why this replica takes no actions, and what is switched off or not monitored."""
    if status.dry_run:
        yield "This is a dry run. Nothing is written to the cluster."
    elif owner := status.other_owner:
        yield f"This process only observes, because the stored state belongs to {owner}."
    elif leader := status.other_leader:
        yield f"This replica is on standby. The actions are on the page of the leader, {leader}."
    if standing:
        for item in (*standing.left_by_a_person, *standing.unmonitored):
            yield f"{item.text} {item.step}"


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
        yield Caveat(f"Cannot read {listed(list(unknown), 3)}", text)
    if incidents and status.not_ready and status.not_ready not in causes:
        yield Caveat("akash-ext is not ready", status.not_ready)
    if not any(plugin.enabled for plugin in status.plugins):
        yield Caveat("Nothing is checked", "No plugin is enabled.")
