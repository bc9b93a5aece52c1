"""The life of an incident: opened, told, perhaps escalated, closed, and put on record."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.clock import Timers, earliest
from akash_ext.facts import Cluster
from akash_ext.findings import SEVERITY_RANK, Notice
from akash_ext.incidents import causes, notices, story
from akash_ext.incidents.deeds import CORDON, Deed
from akash_ext.incidents.digest import DIGEST, Digest
from akash_ext.incidents.hours import (
    HOUR,
    LATEST,
    STORED_EVERY,
    Gpus,
    Hour,
    Hours,
    Latest,
    count_gpus,
)
from akash_ext.incidents.incident import Incident, OpenIncident, Told
from akash_ext.incidents.membership import Group, Membership
from akash_ext.incidents.outbox import NOTICE, Outbox
from akash_ext.incidents.period import Period, period_of
from akash_ext.incidents.record import FAULT, STORY, CardFault, Record
from akash_ext.incidents.sale import Sale, Sales
from akash_ext.incidents.tracker import Tracker
from akash_ext.kube.store import Store

SHAPES = {
    STORY: Incident,
    FAULT: CardFault,
    HOUR: Hour,
    LATEST: Latest,
    NOTICE: Notice,
    DIGEST: datetime,
}
# The first notice waits this long for the cause to show, and longer for a cordon's outcome.
_SETTLE, _LONGEST_SETTLE = timedelta(seconds=2), timedelta(seconds=15)
_DEEDS_KEPT = 6
_MAY_LAG = ("message", "advice", "gpu_hours")


class Incidents:
    """Turned on the loop. `open`, `gpus`, `sales`, `record` and `hours` may be read anywhere."""

    def __init__(
        self,
        store: Store,
        tracker: Tracker,
        outbox: Outbox,
        plugins: Container[str],
        digest_at: str,
    ) -> None:
        """`plugins` are those in use."""
        self.record, self.hours = Record(store), Hours(store)
        self.gpus: Gpus | None = None
        """The cluster's, now; `None` while it cannot be seen."""
        self._tracker, self._outbox, self._plugins = tracker, outbox, plugins
        self._membership = Membership(each for each in self.record.incidents if not each.closed_at)
        self._digest = Digest(digest_at, store, self.record, self.hours, outbox)
        self._sales = Sales()
        self._timers: Timers[str] = Timers()
        self._open: dict[str, OpenIncident] = {}
        self._inherited = {each.finding.id for each in tracker.opened}
        """Findings of an earlier process, which has told of them unless its record says not."""
        self._recorded = {id: group.incident for id, group in self._membership.groups.items()}
        self._touched = set(self._inherited)
        self._costed_until: dict[Group, tuple[datetime, int]] = {}
        self._counted: object = None
        self._tidy_at: datetime | None = None
        outbox.go_on_from(store)

    @property
    def open(self) -> list[OpenIncident]:
        """The worst first."""
        return sorted(self._open.copy().values(), key=_urgency)

    @property
    def sales(self) -> Mapping[str, Sale]:
        return self._sales.by_node

    @property
    def next_due(self) -> datetime | None:
        return earliest(self._timers.next, self._digest.next_due)

    def period(self, since: datetime, now: datetime) -> Period:
        return period_of(self.record, self.hours, since, now)

    def touch(self, finding_ids: Iterable[str]) -> None:
        """These have opened, changed or closed."""
        self._touched.update(finding_ids)

    def skip_time(self) -> None:
        """What the clock has advanced by since the last turn was not seen."""
        self.hours.skip()
        self._costed_until.clear()
        self._membership.changed.update(self._membership.groups.values())

    def update(self, cluster: Cluster, deeds: Iterable[Deed], now: datetime) -> None:
        membership, nodes = self._membership, self._sales.update(cluster)
        # A deed belongs to a finding that may have opened or closed in this very turn.
        closed = self._place_findings(cluster)
        for deed in deeds:
            self._note_deed(deed)
        for id in closed:
            membership.remove(id)
        due = map(membership.groups.get, self._timers.take_due(now))
        membership.changed.update(filter(None, (*due, *map(membership.of_node, nodes))))
        if (known := cluster.knows("kubernetes")) != (self.gpus is not None):
            membership.changed.update(membership.groups.values())
        has_changed = bool(nodes or membership.changed)
        while membership.changed:
            self._review(membership.changed.pop(), cluster, now)
        if has_changed or self._counted != (known, cluster.dropped):
            self._counted = known, cluster.dropped
            self.gpus = count_gpus(self.sales, self._causes(), cluster) if known else None
        self.hours.note(self.gpus, cluster, now)
        self._digest.send_if_due(now)
        if not self._tidy_at or now >= self._tidy_at:
            self._tidy_at = now + STORED_EVERY
            self.record.forget_old(now)

    def hand_over(self, cluster: Cluster, now: datetime) -> None:
        """Stage all that is kept only in RAM, for whoever goes on."""
        for group in list(self._membership.groups.values()):
            open = self._open.get(group.incident.id)
            if open and not group.incident.told and not group.incident.is_for_the_record:
                self._tell(group, notices.opening(open, now), cluster)
            self._add_cost(group, None, now)
            self._store(group.incident, at_once=True)
        self.hours.note(None, cluster, now)
        self.hours.save()
        self._outbox.store_all()

    def _causes(self) -> dict[str, str]:
        incidents = (open.incident for open in self._open.values())
        return {each.node or "": each.code for each in incidents if each.is_of_a_node}

    def _note_deed(self, deed: Deed) -> None:
        membership = self._membership
        homes = {*map(membership.home_of, deed.findings), membership.of_node(deed.node)}
        for group in filter(None, homes):
            before = group.latest_deeds.get(deed.action)
            if deed == before or not (deed.result or (before and before.result == "held")):
                continue
            group.latest_deeds[deed.action] = deed
            if not deed.result:
                del group.latest_deeds[deed.action]
            if deed.happened and deed.past:
                done = dict.fromkeys((*group.incident.deeds, deed.past))
                group.incident = replace(group.incident, deeds=tuple(done)[:_DEEDS_KEPT])
            membership.changed.add(group)

    def _place_findings(self, cluster: Cluster) -> list[str]:
        """Gives the ids of those that have closed."""
        touched, self._touched = self._touched, set()
        opened, closed = [], []
        for id in touched:
            if (tracked := self._tracker.tracked.get(id)) and tracked.opened_at:
                opened.append(tracked)
            else:
                closed.append(id)
        for tracked in sorted(opened, key=lambda each: (each.opened_at, each.finding.id)):
            self._membership.place(tracked, cluster)
            finding = tracked.finding
            node = cluster.nodes.get(finding.node or "")
            if node and (pci := causes.failed_card(finding)):
                self.record.put_fault(tracked, pci, node)
        while self._membership.merged:
            self._forget(merged := self._membership.merged.pop())
            self.record.remove(merged.incident.id)
        return closed

    def _review(self, group: Group, cluster: Cluster, now: datetime) -> None:
        sale = self.sales.get(group.incident.node or "")
        self._add_cost(group, sale if cluster.knows("kubernetes") else None, now)
        id = group.incident.id
        before, open = self._open.get(id), story.present(group, sale, cluster, now)
        if story.is_over(group, sale, cluster, now):
            was = replace(open, findings=before.findings) if before else open
            self._close(group, was, cluster, now)
            return
        is_inherited = (
            not before and id not in self._recorded and self._inherited & group.members.keys()
        )
        if is_inherited:
            group.incident = replace(group.incident, told=_as_of_now(open))
        self._inherited -= group.members.keys()
        settled_at = self._settled_at(group, cluster, now)
        if settled_at <= now and (notice := _news(group, open, now)):
            self._tell(group, notice, cluster, _as_of_now(open))
        self._open[id] = replace(open, incident=group.incident)
        self._store(group.incident)
        ended_at = group.incident.fault_ended_at
        turns = [ended_at + story.BACK_ON_SALE, ended_at + story.GIVE_UP] if ended_at else []
        turns += [now + STORED_EVERY] * bool(group.incident.is_of_a_node and sale and sale.off_sale)
        self._timers.set(id, earliest(*(at for at in (settled_at, *turns) if at > now)))

    def _settled_at(self, group: Group, cluster: Cluster, now: datetime) -> datetime:
        """From when on it may be told: by then, what is done about it has been done."""
        node, deed = cluster.nodes.get(group.incident.node or ""), group.latest_deeds.get(CORDON)
        was_silenced, group.is_silenced = group.is_silenced, bool(node and node.maintenance_until)
        if was_silenced and not group.is_silenced:
            group.silence_ended_at = now
        asks = any(causes.asks_for_cordon(each.finding) for each in group.members.values())
        pending = asks and node and not (node.unschedulable or node.held or deed)
        wait = _LONGEST_SETTLE if pending and not group.incident.told else _SETTLE
        # One in the future was dated by a clock that has since been set back.
        since = group.silence_ended_at or group.incident.opened_at
        return since + wait if since <= now else now

    def _close(
        self, group: Group, last_open: OpenIncident, cluster: Cluster, now: datetime
    ) -> None:
        if not group.incident.told and group.incident.code != causes.MAINTENANCE:
            self._tell(group, notices.opening(last_open, now), cluster)
        sale = self.sales.get(group.incident.node or "")
        group.incident = incident = story.ended(group, sale, cluster, self._plugins, now)
        left = self._membership.dissolve(group)
        self._forget(group)
        if incident.told and incident.told.as_leftover:
            self.record.remove(incident.id)
            return
        codes = dict.fromkeys(each.finding.code for each in left if each.peak != "info")
        self._tell(group, notices.closing(incident, list(codes), now), cluster)
        if incident.is_for_the_record:
            self.record.put(incident)
        for tracked in left:
            home = self._membership.place(tracked, cluster)
            if not home.incident.told and not home.claims:
                called = bool(tracked.escalation)
                told = Told(severity=tracked.peak, person_called=called, as_leftover=True)
                home.incident = replace(home.incident, told=told)

    def _tell(
        self, group: Group, notice: Notice, cluster: Cluster, told: Told | None = None
    ) -> None:
        """Under maintenance nothing is told, and so it still is to be told afterwards."""
        incident = group.incident
        node = cluster.nodes.get(incident.node or "")
        if not (node and node.maintenance_until):
            lines = tuple(story.for_people(line, cluster) for line in notice.lines)
            self._outbox.post(replace(notice, lines=lines), store=incident.is_for_the_record)
            group.incident = replace(incident, told=told or incident.told)

    def _add_cost(self, group: Group, sale: Sale | None, now: datetime) -> None:
        if group.incident.is_of_a_node:
            since, gpus = self._costed_until.get(group, (now, 0))
            hours = group.incident.gpu_hours + gpus * max(0, (now - since).total_seconds()) / 3600
            group.incident = replace(group.incident, gpu_hours=hours)
            self._costed_until[group] = now, sale.off_sale if sale else 0

    def _store(self, incident: Incident, *, at_once: bool = False) -> None:
        """A message that only counts along, or a little more cost, is not worth a write."""
        known = self._recorded.get(incident.id)
        same = known and incident.gpu_hours - known.gpu_hours < 1 and not at_once
        if same and known == replace(incident, **{f: getattr(known, f) for f in _MAY_LAG}):
            return
        if incident.is_for_the_record:
            self._recorded[incident.id] = incident
            self.record.put(incident)

    def _forget(self, group: Group) -> None:
        id = group.incident.id
        self._timers.set(id, None)
        for kept in (self._open, self._recorded):
            kept.pop(id, None)
        self._costed_until.pop(group, None)


def _news(group: Group, open: OpenIncident, now: datetime) -> Notice | None:
    told, current = group.incident.told, _as_of_now(open)
    grew = told and SEVERITY_RANK[current.severity] > SEVERITY_RANK[told.severity]
    if told is None or (grew and told.severity == "info"):
        return notices.opening(open, now)
    if open.incident.needs_person and not told.person_called:
        return notices.escalation(open, open.incident.needs_person, now)
    if grew:
        return notices.escalation(open, f"it has become {current.severity}", now)
    if current.cards > told.cards:
        why = "another card has failed" if told.cards else "the card that has failed is known"
        return notices.escalation(open, why, now)
    return None


def _as_of_now(open: OpenIncident) -> Told:
    cards = set(filter(None, map(causes.failed_card, open.findings)))
    incident = open.incident
    return Told(
        severity=incident.severity, cards=len(cards), person_called=bool(incident.needs_person)
    )


def _urgency(open: OpenIncident) -> tuple[int, datetime]:
    return -SEVERITY_RANK[open.incident.severity], open.incident.opened_at
