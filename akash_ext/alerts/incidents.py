"""The life of an incident: opened, told, perhaps escalated, closed, and put on record."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.alerts import notices, summary
from akash_ext.alerts.availability import GpuAvailability, NodeGpus
from akash_ext.alerts.grouping import Group, Membership
from akash_ext.alerts.outbox import Outbox
from akash_ext.alerts.record import Incident, OpenIncident, Record, Told
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, ActionRecord, Notice
from akash_ext.clock import Timers, earliest
from akash_ext.hooks.tracker import Tracker
from akash_ext.kube.store import Store

_COST_EVERY = timedelta(minutes=15)
_DEEDS_KEPT = 6
_MAY_LAG = ("message", "advice", "gpu_hours")


class Incidents:
    """Turned on the loop. `open`, `sales` and `record` may be read anywhere."""

    def __init__(
        self,
        store: Store,
        tracker: Tracker,
        outbox: Outbox,
        plugins: Container[str],
        cluster: Cluster,
    ) -> None:
        """`plugins` are those in use."""
        self.record = Record(store)
        self._tracker, self._outbox, self._plugins = tracker, outbox, plugins
        self._recorded = {each.id: each for each in self.record.incidents if not each.closed_at}
        self._membership = Membership(self._recorded.values(), tracker.save, join_alike=True)
        self._sales = GpuAvailability()
        self._timers: Timers[str] = Timers()
        self._open: dict[str, OpenIncident] = {}
        self.node_codes: dict[str, str] = {}
        """Of each node's incident."""
        self._touched = {each.finding.id for each in tracker.opened}
        self._costed_until: dict[Group, tuple[datetime, int]] = {}
        self._knew_cluster = False
        outbox.restore(store)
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
        return self._timers.next

    def touch(self, finding_ids: Iterable[str]) -> None:
        """These have opened, changed or closed."""
        self._touched.update(finding_ids)

    def skip_time(self) -> None:
        """What the clock has advanced by since the last turn was not seen."""
        self._costed_until.clear()
        self._membership.changed.update(self._membership.groups.values())

    def update(
        self,
        cluster: Cluster,
        results: Iterable[ActionRecord],
        unblocked: Iterable[ActionRecord],
        now: datetime,
    ) -> bool:
        """Returns whether `availability` or `node_codes` may have changed."""
        membership, nodes = self._membership, self._sales.update(cluster)
        # A result belongs to a finding that may have opened or closed in this very turn.
        closed = self._place_findings(cluster)
        for record in results:
            self._note_result(record)
        for record in unblocked:
            self._note_unblocked(record)
        for id in closed:
            membership.remove(id)
        due = map(membership.groups.get, self._timers.take_due(now))
        membership.changed.update(filter(None, (*due, *map(membership.of_node, nodes))))
        if (known := cluster.knows("kubernetes")) != self._knew_cluster:
            self._knew_cluster = known
            membership.changed.update(membership.groups.values())
        has_changed = bool(nodes or membership.changed)
        while membership.changed:
            self._review(membership.changed.pop(), cluster, now)
        return has_changed

    def hand_over(self, cluster: Cluster, now: datetime) -> None:
        """Stage all that is kept only in memory, for the next loop."""
        for group in list(self._membership.groups.values()):
            open = self._open.get(group.incident.id)
            if open and not group.incident.is_for_the_record:
                self._tell_news(group, open, cluster, now, wait=False)
            self._add_cost(group, None, now)
            self._store(group.incident, at_once=True)
        self._outbox.store_all()

    def _groups_of(self, record: ActionRecord) -> set[Group]:
        homes = map(self._membership.home_of, record.findings)
        return set(filter(None, (*homes, self._membership.of_node(record.node or ""))))

    def _note_result(self, record: ActionRecord) -> None:
        for group in self._groups_of(record):
            before = group.latest_actions.get(record.action)
            group.latest_actions[record.action] = record
            if record.has_run and record.done:
                done = dict.fromkeys((*group.incident.deeds, record.done))
                group.incident = replace(group.incident, deeds=tuple(done)[:_DEEDS_KEPT])
            if not before or _as_alerts_show(before) != _as_alerts_show(record):
                self._membership.changed.add(group)

    def _note_unblocked(self, record: ActionRecord) -> None:
        for group in self._groups_of(record):
            if group.latest_actions.get(record.action) is record:
                del group.latest_actions[record.action]
                self._membership.changed.add(group)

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
        while self._membership.merged:
            self._forget(merged := self._membership.merged.pop())
            self.record.remove(merged.incident.id)
        return closed

    def _review(self, group: Group, cluster: Cluster, now: datetime) -> None:
        sale = self.sales.get(group.incident.node or "")
        self._add_cost(group, sale if cluster.knows("kubernetes") else None, now)
        id = group.incident.id
        open = summary.present(group, sale, cluster, now)
        if id in self._inherited:
            self._inherited.remove(id)
            self._note_told(group, notices.points(group, open, cluster, now))
        if summary.is_over(group, sale, cluster, now):
            self._close(group, cluster, now)
            return
        turns = [self._tell_news(group, open, cluster, now)]
        self._open[id] = replace(open, incident=group.incident)
        self._store(group.incident)
        if group.incident.is_of_a_node:
            self.node_codes[group.incident.node or ""] = group.incident.code
            turns += [since + summary.BACK_ON_SALE for since in notices.down_since(group, cluster)]
            turns += [now + _COST_EVERY] * bool(sale and sale.off_sale)
        if ended_at := group.incident.fault_ended_at:
            turns += [ended_at + summary.patience(group.incident, group, cluster)]
            turns += [ended_at + summary.GIVE_UP]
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
        points = notices.points(group, open, cluster, now)
        why = notices.reason_to_tell(group.incident, points)
        if why is None or summary.is_silenced(group.incident, cluster):
            group.news_since = None
            return now
        group.news_since = group.news_since or now
        if wait and now < (settled_at := group.news_since + notices.settling(group, cluster)):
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
        group.incident = incident = summary.ended(group, sale, cluster, self._plugins, now)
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
        lines = tuple(summary.for_people(line, cluster) for line in notice.lines)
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
            self.node_codes.pop(group.incident.node or "", None)


def _as_alerts_show(record: ActionRecord) -> object:
    return record.result, record.detail, record.retry_at, record.done


def _urgency(open: OpenIncident) -> tuple[int, datetime]:
    return -SEVERITY_RANK[open.incident.severity], open.incident.opened_at
