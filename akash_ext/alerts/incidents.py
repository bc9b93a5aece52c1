"""The life of an incident: opened, told, perhaps escalated, closed, and put on record."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.alerts import news, notices, story
from akash_ext.alerts.availability import GpuAvailability, NodeGpus
from akash_ext.alerts.deeds import Deed
from akash_ext.alerts.incident import Incident, OpenIncident, Told
from akash_ext.alerts.membership import Group, Membership
from akash_ext.alerts.outbox import NOTICE, Outbox
from akash_ext.alerts.record import FAULT, STORY, CardFault, Record
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, Notice
from akash_ext.clock import Timers, earliest
from akash_ext.hooks.tracker import Tracker
from akash_ext.kube.store import Store
from akash_ext.reporting.digest import DIGEST, Digest
from akash_ext.reporting.hours import (
    HOUR,
    LATEST,
    STORED_EVERY,
    Gpus,
    Hour,
    Hours,
    Latest,
    count_gpus,
)
from akash_ext.reporting.period import Period, period_of

SHAPES = {
    STORY: Incident,
    FAULT: CardFault,
    HOUR: Hour,
    LATEST: Latest,
    NOTICE: Notice,
    DIGEST: datetime,
}
_CLOCK_IN_DOUBT = timedelta(days=1)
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
        cluster: Cluster,
    ) -> None:
        """`plugins` are those in use."""
        self.record, self.hours = Record(store), Hours(store)
        self.gpus: Gpus | None = None
        """The cluster's, now; `None` while it cannot be seen."""
        self._tracker, self._outbox, self._plugins = tracker, outbox, plugins
        self._recorded = {each.id: each for each in self.record.incidents if not each.closed_at}
        self._membership = Membership(self._recorded.values(), tracker.save)
        self._digest = Digest(digest_at, store, self.record, self.hours, outbox)
        self._sales = GpuAvailability()
        self._timers: Timers[str] = Timers()
        self._open: dict[str, OpenIncident] = {}
        self._node_codes: dict[str, str] = {}
        """Of each node's incident."""
        self._touched = {each.finding.id for each in tracker.opened}
        self._costed_until: dict[Group, tuple[datetime, int]] = {}
        self._counted: object = None
        self._tidy_at: datetime | None = None
        outbox.go_on_from(store)
        self._place_findings(cluster)
        self._inherited = self._membership.groups.keys() - self._recorded.keys()
        """Those of an earlier process that are in no record. It has told of them."""

    @property
    def open(self) -> list[OpenIncident]:
        """The worst first."""
        return sorted(self._open.copy().values(), key=_urgency)

    @property
    def sales(self) -> Mapping[str, NodeGpus]:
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

    def shift(self, step: timedelta, now: datetime) -> None:
        """The clock was stepped. It may be wrong now, so for a while nothing ages out by it."""
        for group in self._membership.groups.values():
            opened_at, ended_at = group.incident.opened_at, group.incident.fault_ended_at
            group.incident = replace(
                group.incident,
                opened_at=opened_at + step,
                fault_ended_at=ended_at and ended_at + step,
            )
            group.news_since = None
        self._tidy_at = now + _CLOCK_IN_DOUBT
        self.skip_time()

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
            self.gpus = count_gpus(self.sales, self._node_codes, cluster) if known else None
        self.hours.note(self.gpus, cluster, now)
        self._digest.send_if_due(now)
        if not self._tidy_at or now >= self._tidy_at:
            self._tidy_at = now + STORED_EVERY
            self.record.forget_old(now)
            self.hours.forget_old(now)

    def hand_over(self, cluster: Cluster, now: datetime) -> None:
        """Stage all that is kept only in RAM, for whoever goes on."""
        for group in list(self._membership.groups.values()):
            open = self._open.get(group.incident.id)
            if open and not group.incident.is_for_the_record:
                self._tell_news(group, open, cluster, now, wait=False)
            self._add_cost(group, None, now)
            self._store(group.incident, at_once=True)
        self.hours.note(None, cluster, now)
        self.hours.save()
        self._outbox.store_all()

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
            if node and (pci := finding.impact.failed_card):
                self.record.put_fault(tracked, pci, node)
        while self._membership.merged:
            self._forget(merged := self._membership.merged.pop())
            self.record.remove(merged.incident.id)
        return closed

    def _review(self, group: Group, cluster: Cluster, now: datetime) -> None:
        sale = self.sales.get(group.incident.node or "")
        self._add_cost(group, sale if cluster.knows("kubernetes") else None, now)
        id = group.incident.id
        open = story.present(group, sale, cluster, now)
        if id in self._inherited:
            self._inherited.remove(id)
            self._note_told(group, news.points(group, open, cluster, now))
        if story.is_over(group, sale, cluster, now):
            self._close(group, cluster, now)
            return
        turns = [self._tell_news(group, open, cluster, now)]
        self._open[id] = replace(open, incident=group.incident)
        self._store(group.incident)
        if group.incident.is_of_a_node:
            self._node_codes[group.incident.node or ""] = group.incident.code
            turns += [since + story.BACK_ON_SALE for since in news.down_since(group, cluster)]
            turns += [now + STORED_EVERY] * bool(sale and sale.off_sale)
        if ended_at := group.incident.fault_ended_at:
            turns += [ended_at + story.patience(group.incident, group, cluster)]
            turns += [ended_at + story.GIVE_UP]
        self._timers.set(id, earliest(*(at for at in turns if at > now)))

    def _tell_news(
        self,
        group: Group,
        open: OpenIncident,
        cluster: Cluster,
        now: datetime,
        *,
        wait: bool = True,
    ) -> datetime:
        """Gives when to look again. Under maintenance, news keeps until the end."""
        points = news.points(group, open, cluster, now)
        why = news.reason_to_tell(group.incident, points)
        if why is None or story.is_silenced(group.incident, cluster):
            group.news_since = None
            return now
        group.news_since = group.news_since or now
        if wait and now < (settled_at := group.news_since + news.settling(group, cluster)):
            return settled_at
        self._post(group, notices.alert(replace(open, incident=group.incident), why, now), cluster)
        self._note_told(group, points)
        return now

    def _note_told(self, group: Group, points: Iterable[str], *, as_leftover: bool = False) -> None:
        incident, group.news_since = group.incident, None
        told = Told(
            severity=incident.severity,
            notices=incident.told.notices + 1 if incident.told else 1,
            points=tuple(points),
            as_leftover=as_leftover,
        )
        is_heard = incident.severity != "info" and not as_leftover
        titles = dict.fromkeys((*incident.told_as, *[notices.title(incident)] * is_heard))
        group.incident = replace(incident, told=told, told_as=tuple(titles), maintained=False)

    def _close(self, group: Group, cluster: Cluster, now: datetime) -> None:
        id, sale = group.incident.id, self.sales.get(group.incident.node or "")
        if not (group.incident.told or group.incident.maintained):
            never_seen = OpenIncident(incident=group.incident, findings=(), held_back=())
            self._tell_news(group, self._open.get(id, never_seen), cluster, now, wait=False)
        group.incident = incident = story.ended(group, sale, cluster, self._plugins, now)
        left = self._membership.dissolve(group)
        if incident.told and incident.told.as_leftover:
            self.record.remove(id)
        else:
            self._store(incident, at_once=True)
            codes = dict.fromkeys(each.finding.code for each in left if each.peak != "info")
            if incident.told or incident.maintained:
                self._post(group, notices.closing(incident, list(codes), now), cluster)
        self._forget(group)
        for tracked in left:
            home = self._membership.place(tracked, cluster)
            is_urgent = tracked.peak == "critical" or tracked.escalation
            if not (home.incident.told or home.claims or is_urgent):
                self._note_told(home, (), as_leftover=True)

    def _post(self, group: Group, notice: Notice, cluster: Cluster) -> None:
        lines = tuple(story.for_people(line, cluster) for line in notice.lines)
        self._outbox.post(replace(notice, lines=lines), store=group.incident.is_for_the_record)

    def _add_cost(self, group: Group, sale: NodeGpus | None, now: datetime) -> None:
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
        if known or incident.is_for_the_record:
            self._recorded[incident.id] = incident
            self.record.put(incident)

    def _forget(self, group: Group) -> None:
        id = group.incident.id
        self._timers.set(id, None)
        for kept in (self._open, self._recorded):
            kept.pop(id, None)
        self._costed_until.pop(group, None)
        if group.incident.is_of_a_node:
            self._node_codes.pop(group.incident.node or "", None)


def _urgency(open: OpenIncident) -> tuple[int, datetime]:
    return -SEVERITY_RANK[open.incident.severity], open.incident.opened_at
