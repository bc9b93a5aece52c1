"""The life cycle of incidents: opening, alerting, escalating, closing and storing."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.alerts import notices, summary
from akash_ext.alerts.availability import GpuAvailability, NodeGpus, combined
from akash_ext.alerts.grouping import Group, Grouping
from akash_ext.alerts.outbox import Outbox
from akash_ext.alerts.record import AlertState, Incident, OpenIncident, Record
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, ActionRecord, Notice
from akash_ext.clock import Timers, earliest
from akash_ext.hooks.tracker import Tracker
from akash_ext.kube.store import Store

_COST_EVERY = timedelta(minutes=15)
_ACTIONS_KEPT = 6
# A review reads all of an incident's findings, and a fault of the whole fleet has thousands.
_FINDINGS_PER_SECOND = 500
_MAY_LAG = ("message", "advice", "gpu_hours")


class Incidents:
    """Updated on the loop. `open`, `availability` and `record` may be read from any thread."""

    def __init__(
        self,
        store: Store,
        tracker: Tracker,
        outbox: Outbox,
        plugins: Container[str],
        cluster: Cluster,
    ) -> None:
        """`plugins` are the names of the enabled plugins."""
        self.record = Record(store)
        self._tracker, self._outbox, self._plugins = tracker, outbox, plugins
        self._recorded = {each.id: each for each in self.record.incidents if not each.closed_at}
        self._grouping = Grouping(self._recorded.values(), tracker.save, join_alike=True)
        self._availability = GpuAvailability()
        self._timers: Timers[str] = Timers()
        self._open: dict[str, OpenIncident] = {}
        self.node_codes: dict[str, str] = {}
        """The code of each node's open incident, by node."""
        self._touched = {each.finding.id for each in tracker.opened}
        self._costed_until: dict[Group, tuple[datetime, int]] = {}
        self._knew_cluster = False
        outbox.restore(store)
        self._place_findings(cluster)
        self._inherited = self._grouping.groups.keys() - self._recorded.keys()
        """Incidents that an earlier process alerted about, but did not store."""

    @property
    def open(self) -> list[OpenIncident]:
        """The open incidents, the worst first."""
        return sorted(self._open.copy().values(), key=_urgency)

    @property
    def availability(self) -> Mapping[str, NodeGpus]:
        return self._availability.by_node

    @property
    def next_due(self) -> datetime | None:
        return self._timers.next

    def touch(self, finding_ids: Iterable[str]) -> None:
        """Note that these findings have opened, changed or closed."""
        self._touched.update(finding_ids)

    def skip_time(self) -> None:
        """Count no cost for the time since the last turn, which was not observed."""
        self._costed_until.clear()
        self._grouping.changed.update(self._grouping.groups.values())

    def update(
        self,
        cluster: Cluster,
        results: Iterable[ActionRecord],
        unblocked: Iterable[ActionRecord],
        now: datetime,
    ) -> bool:
        """Returns whether `availability` or `node_codes` may have changed."""
        grouping, nodes = self._grouping, self._availability.update(cluster)
        # A result belongs to a finding that may have opened or closed in this very turn.
        closed = self._place_findings(cluster, now)
        for record in results:
            self._note_result(record)
        for record in unblocked:
            self._note_unblocked(record)
        for id in closed:
            grouping.remove(id)
        due = map(grouping.groups.get, self._timers.take_due(now))
        grouping.changed.update(filter(None, (*due, *map(grouping.of_node, nodes))))
        if (known := cluster.knows("kubernetes")) != self._knew_cluster:
            self._knew_cluster = known
            grouping.changed.update(grouping.groups.values())
        has_changed = bool(nodes or grouping.changed)
        while grouping.changed:
            self._review(grouping.changed.pop(), cluster, now)
        return has_changed

    def hand_over(self, cluster: Cluster, now: datetime) -> None:
        """Stage all that is kept only in memory, for the next loop."""
        for group in list(self._grouping.groups.values()):
            open = self._open.get(group.incident.id)
            if open and not group.incident.is_worth_storing:
                self._alert_if_due(group, open, cluster, now, wait=False)
            self._add_cost(group, None, now)
            self._store(group.incident, at_once=True)
        self._outbox.store_all()

    def _groups_of(self, record: ActionRecord) -> set[Group]:
        homes = map(self._grouping.group_of, record.findings)
        return set(filter(None, (*homes, self._grouping.of_node(record.node or ""))))

    def _note_result(self, record: ActionRecord) -> None:
        for group in self._groups_of(record):
            before = group.latest_actions.get(record.action)
            group.latest_actions[record.action] = record
            if record.has_run and record.done:
                done = dict.fromkeys((*group.incident.actions_done, _done(record, group.incident)))
                group.incident = replace(group.incident, actions_done=tuple(done)[:_ACTIONS_KEPT])
            if not before or _as_alerts_show(before) != _as_alerts_show(record):
                self._grouping.changed.add(group)

    def _note_unblocked(self, record: ActionRecord) -> None:
        for group in self._groups_of(record):
            if group.latest_actions.get(record.action) is record:
                del group.latest_actions[record.action]
                self._grouping.changed.add(group)

    def _place_findings(self, cluster: Cluster, now: datetime | None = None) -> list[str]:
        """Group the findings that were touched, and return the ids of the closed ones."""
        touched, self._touched = self._touched, set()
        opened, closed = [], []
        for id in touched:
            if (tracked := self._tracker.tracked.get(id)) and tracked.opened_at:
                opened.append(tracked)
            else:
                closed.append(id)
        for tracked in sorted(opened, key=lambda each: (each.opened_at, each.finding.id)):
            self._grouping.place(tracked, cluster, now)
        while self._grouping.merged:
            self._forget(merged := self._grouping.merged.pop())
            self.record.remove(merged.incident.id)
        return closed

    def _review(self, group: Group, cluster: Cluster, now: datetime) -> None:
        if group.members and group.next_review and now < group.next_review:
            self._timers.set(group.incident.id, group.next_review)
            return
        group.next_review = now + timedelta(seconds=len(group.members) // _FINDINGS_PER_SECOND)
        for node in summary.recovered_nodes(group, self.availability, cluster):
            self._grouping.note_recovered(node, group)
            self.node_codes.pop(node, None)
        gpus = self._gpus_of(group.incident)
        self._add_cost(group, gpus if cluster.knows("kubernetes") else None, now)
        id = group.incident.id
        open = summary.present(group, gpus, cluster, now)
        if id in self._inherited:
            self._inherited.remove(id)
            self._note_alerted(group, notices.alert_points(group, open, cluster, now))
        if summary.is_over(group, gpus, cluster, now):
            self._close(group, cluster, now)
            return
        deadlines = [self._alert_if_due(group, open, cluster, now)]
        self._open[id] = replace(open, incident=group.incident)
        self._store(group.incident)
        if group.incident.is_node_incident:
            self.node_codes |= dict.fromkeys(group.incident.faulty_nodes, group.incident.code)
            deadlines += [
                since + summary.BACK_FOR_RENT for since in notices.down_since(group, cluster)
            ]
            if gpus and gpus.unavailable:
                deadlines.append(now + _COST_EVERY)
        if group.incident.spreads_until:
            deadlines.append(group.incident.spreads_until)
        if ended_at := group.incident.fault_ended_at:
            deadlines += [ended_at + summary.recovery_time(group.incident, group, cluster)]
            deadlines += [ended_at + summary.GIVE_UP]
        self._timers.set(id, earliest(*(at for at in deadlines if at > now)))

    def _gpus_of(self, incident: Incident) -> NodeGpus | None:
        names = incident.faulty_nodes if incident.nodes else (incident.node or "",)
        return combined([self.availability[name] for name in names if name in self.availability])

    def _alert_if_due(
        self,
        group: Group,
        open: OpenIncident,
        cluster: Cluster,
        now: datetime,
        *,
        wait: bool = True,
    ) -> datetime:
        """Send an alert if one is due, and return when to check again. Maintenance delays it."""
        points = notices.alert_points(group, open, cluster, now)
        why = notices.reason_to_alert(group.incident, points)
        if why is None or summary.is_silenced(group.incident, cluster):
            group.alert_pending_since = None
            return now
        group.alert_pending_since = group.alert_pending_since or now
        if wait and now < (
            settled_at := group.alert_pending_since + notices.alert_delay(group, cluster)
        ):
            return settled_at
        self._post(group, notices.alert(replace(open, incident=group.incident), why, now), cluster)
        self._note_alerted(group, points)
        return now

    def _note_alerted(
        self, group: Group, points: Iterable[str], *, as_leftover: bool = False
    ) -> None:
        incident, group.alert_pending_since = group.incident, None
        alerted = AlertState(
            severity=incident.severity,
            notices=incident.alerted.notices + 1 if incident.alerted else 1,
            points=tuple(points),
            as_leftover=as_leftover,
        )
        titles = dict.fromkeys(incident.earlier_titles)
        if incident.severity != "info" and not as_leftover:
            titles[notices.title(incident)] = None
        group.incident = replace(
            incident, alerted=alerted, earlier_titles=tuple(titles), maintained=False
        )

    def _close(self, group: Group, cluster: Cluster, now: datetime) -> None:
        id, gpus = group.incident.id, self._gpus_of(group.incident)
        if not (group.incident.alerted or group.incident.maintained):
            never_seen = OpenIncident(incident=group.incident, findings=(), blocked=())
            self._alert_if_due(group, self._open.get(id, never_seen), cluster, now, wait=False)
        group.incident = incident = summary.ended(group, gpus, cluster, self._plugins, now)
        left = self._grouping.dissolve(group)
        if incident.alerted and incident.alerted.as_leftover:
            self.record.remove(id)
        else:
            self._store(incident, at_once=True)
            codes = dict.fromkeys(each.finding.code for each in left if each.peak != "info")
            if incident.alerted or incident.maintained:
                self._post(group, notices.closing(incident, list(codes), now), cluster)
        self._forget(group)
        for tracked in left:
            home = self._grouping.place(tracked, cluster)
            is_urgent = tracked.peak == "critical" or tracked.escalation
            if not (home.incident.alerted or home.claims or is_urgent):
                self._note_alerted(home, (), as_leftover=True)

    def _post(self, group: Group, notice: Notice, cluster: Cluster) -> None:
        lines = tuple(summary.with_lease_names(line, cluster) for line in notice.lines)
        self._outbox.post(replace(notice, lines=lines), store=group.incident.is_worth_storing)

    def _add_cost(self, group: Group, gpus: NodeGpus | None, now: datetime) -> None:
        if group.incident.is_node_incident:
            since, count = self._costed_until.get(group, (now, 0))
            hours = group.incident.gpu_hours + count * max(0, (now - since).total_seconds()) / 3600
            group.incident = replace(group.incident, gpu_hours=hours)
            self._costed_until[group] = now, gpus.unavailable if gpus else 0

    def _store(self, incident: Incident, *, at_once: bool = False) -> None:
        """Store the incident, unless only its message or a small part of its cost has changed."""
        known = self._recorded.get(incident.id)
        same = known and incident.gpu_hours - known.gpu_hours < 1 and not at_once
        if same and known == replace(incident, **{f: getattr(known, f) for f in _MAY_LAG}):
            return
        if known or incident.is_worth_storing:
            self._recorded[incident.id] = incident
            self.record.put(incident)

    def _forget(self, group: Group) -> None:
        id = group.incident.id
        self._timers.set(id, None)
        for kept in (self._open, self._recorded):
            kept.pop(id, None)
        self._costed_until.pop(group, None)
        for node in group.incident.faulty_nodes:
            self.node_codes.pop(node, None)


def _done(record: ActionRecord, incident: Incident) -> str:
    """An incident of many nodes names each kind of action once, without its node."""
    if incident.nodes and record.node and record.done.endswith(f" {record.node}"):
        return f"{record.done.removesuffix(record.node)}nodes"
    return record.done


def _as_alerts_show(record: ActionRecord) -> object:
    return record.result, record.detail, record.retry_at, record.done


def _urgency(open: OpenIncident) -> tuple[int, datetime]:
    return -SEVERITY_RANK[open.incident.severity], open.incident.opened_at
