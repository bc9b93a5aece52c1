"""How the provider stands now, as the page, `status` and the daily reminder all show it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from akash_ext.alerts.attention import worst
from akash_ext.alerts.availability import (
    OBSTACLES,
    GpuAccount,
    Gpus,
    gpus_are,
    step_against,
    unavailable_text,
)
from akash_ext.alerts.record import Incident
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import Finding, Severity
from akash_ext.api.helpers import counted, listed
from akash_ext.clock import minute_time
from akash_ext.kube.control import Pause

NOT_MONITORED = NO_AGENT, NO_PROBE, NO_ALERTS = "no-agent", "no-probe", "no-alerts"
"""The names under which `akash-ext dismiss` accepts that something is not monitored."""
Tone = Severity | Literal["ok"]


class Item(NamedTuple):
    text: str
    step: str
    severity: Severity = "warning"


class Standing(Struct, frozen=True, kw_only=True):
    cluster: Cluster
    account: GpuAccount
    incidents: Sequence[Incident]
    """The open ones, the worst first."""
    paused: Pause | None
    has_recipients: bool

    @property
    def needing_a_person(self) -> list[Incident]:
        return [each for each in self.incidents if each.attention != "none"]

    @property
    def maintenance(self) -> dict[str, datetime]:
        """The nodes under maintenance, each with the time at which it ends."""
        nodes = self.cluster.nodes.items()
        return {name: node.maintenance_until for name, node in nodes if node.maintenance_until}

    @property
    def left_by_a_person(self) -> Iterator[Item]:
        """Yields what a person has switched off, and may have forgotten."""
        explained = {name for each in self.incidents for name in each.faulty_nodes}
        cordoned = [
            name
            for name, node in self.cluster.nodes.items()
            if node.unschedulable and not (node.held or node.maintenance_until or name in explained)
            if (gpus := self.account.by_node.get(name)) and gpus.total
        ]
        if cordoned:
            lost = sum(self.account.by_node[name].lost for name in cordoned)
            yield Item(
                f"A person has cordoned {listed(cordoned)}, so {gpus_are(lost)} unavailable.",
                f"Run `kubectl uncordon {' '.join(cordoned)}`. While the work goes on, run "
                f"`akash-ext maintenance {cordoned[0]} --for 24h` instead.",
            )
        if pause := self.paused:
            why = f" ({pause.reason})" if pause.reason else ""
            text = f"akash-ext fixes nothing: it is paused since {minute_time(pause.since)}{why}."
            yield Item(text, "Run `akash-ext resume`.")

    @property
    def unavailable(self) -> Iterator[Item]:
        """Yields each cause of unavailable GPUs with its nodes, the costliest first."""
        by_node, causes = self.account.by_node, self.account.total.unavailable
        for cause in sorted(causes, key=lambda each: -causes[each]):
            names = [name for name, gpus in by_node.items() if cause in gpus.unavailable]
            text = f"{causes[cause]:.0f} on {listed(names, 3)}: {OBSTACLES[cause].text}."
            yield Item(text, step_against(cause, names[0], self.cluster))

    @property
    def blocked(self) -> dict[str, list[str]]:
        """Each blocked action's explanation, with the incidents that ask for it."""
        found: dict[str, list[str]] = {}
        for incident in self.incidents:
            for sentence in incident.blocked:
                found.setdefault(sentence, []).append(incident.label)
        return found

    @property
    def unmonitored(self) -> Iterator[Item]:
        cluster = self.cluster
        blind = [
            name
            for name, gpus in self.account.by_node.items()
            if gpus.total and (node := cluster.nodes.get(name)) and node.agent is None
            if cluster.knows("agents") and not cluster.dismissed_at(NO_AGENT, name)
        ]
        if blind:
            yield Item(
                f"No agent watches the GPUs of {listed(blind)}.",
                "Run `akash-ext check` for how to start it there. To do without, run "
                f"`akash-ext dismiss {NO_AGENT}`.",
            )
        unprobed = {
            name: cause
            for name, node in cluster.nodes.items()
            if node.agent and (cause := node.agent.probe_problem)
            if not cluster.dismissed_at(NO_PROBE, name)
        }
        if unprobed:
            name, cause = next(iter(unprobed.items()))
            yield Item(
                f"The agent cannot query the GPU driver on {listed(list(unprobed))}.",
                f"On {name}: {cause}. Run `akash-ext check` for what to do. To do without, run "
                f"`akash-ext dismiss {NO_PROBE}`.",
            )
        if not self.has_recipients and not cluster.dismissed_at(NO_ALERTS):
            yield Item(
                "No alert URL is set, so nobody is alerted.",
                "Set plugins.notify.urls, or the chart's notify.secretName. To do without, run "
                f"`akash-ext dismiss {NO_ALERTS}`.",
            )

    def headline(self, caveats: Sequence[Item], others: Sequence[Finding]) -> tuple[Tone, str]:
        """Returns the tone and text. `others` are unconfirmed findings and those of tenants."""
        problems = list(self._problems())
        if caveats:
            is_lesser = problems and problems[0].severity == "critical" != caveats[0].severity
            problems.insert(1 if is_lesser else 0, caveats[0])
        gpus = self.account.total if self.cluster.knows("kubernetes") else Gpus()
        about_gpus = unavailable_text(gpus)
        if gpus.unknown and not about_gpus:
            about_gpus = f"It is not known whether {gpus_are(gpus.unknown)} for rent"
        if problems:
            more = f", and {counted(len(problems) - 1, 'more problem')}" if problems[1:] else ""
            tone = worst(each.severity for each in (*caveats, *problems))
            return tone, ". ".join(filter(None, (problems[0].text + more, about_gpus)))
        worked_on = self.maintenance
        if worked_on and gpus.lost == sum(self.account.by_node[n].lost for n in worked_on):
            work = f"{counted(len(worked_on), 'node')} under maintenance"
            return "info", ". ".join(filter(None, (work, about_gpus)))
        if about_gpus:
            return "warning", about_gpus
        return next(self._minor_headlines(others), ("ok", "All is well"))

    def _problems(self) -> Iterator[Item]:
        for each in self.incidents:
            if each.severity_now != "info" and not each.tenants_fault:
                place = f" ({each.place})" if each.place else ""
                yield Item(f"{each.title_now}{place}", each.advice, each.severity_now)

    def _minor_headlines(self, others: Sequence[Finding]) -> Iterator[tuple[Tone, str]]:
        if suspected := sum(not each.namespace for each in others):
            yield "warning", f"{counted(suspected, 'finding')} to be confirmed"
        if down := sum(not node.ready for node in self.cluster.nodes.values()):
            yield "warning", f"{counted(down, 'node')} not Ready"
        if gaps := [each.text for each in self.unmonitored]:
            yield "warning", " ".join(gaps).rstrip(".")
        if self.paused:
            yield "info", "No problem is found, but akash-ext is paused"
        if dismissed := sum(each.is_dismissed for each in self.incidents):
            yield "info", f"Only {counted(dismissed, 'problem')} that you have dismissed"
        if any(each.severity != "info" for each in others):
            yield "info", "No fault on the nodes or in the inventory"
