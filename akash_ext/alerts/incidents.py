"""The life cycle of incidents: opening, alerting, escalating, closing and storing."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from akash_ext.alerts import attention, notices, recovery, summary
from akash_ext.alerts.availability import GpuAccount
from akash_ext.alerts.cost import Costs
from akash_ext.alerts.grouping import Group, Grouping
from akash_ext.alerts.outbox import Outbox
from akash_ext.alerts.record import AlertState, Incident, OpenIncident, Record
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import ActionRecord, Notice
from akash_ext.api.hookspecs import hooks_about
from akash_ext.clock import Timers, earliest
from akash_ext.hooks.tracker import Tracker
from akash_ext.kube.store import Store

_ACTIONS_KEPT = 6
# A review reads all of an incident's findings, and a fault of the whole fleet has thousands.
_FINDINGS_PER_SECOND = 500
_RETRY = timedelta(seconds=5)
_COST_FIELDS = ("gpu_hours", "unobserved_seconds", "costed_until")
_HOOKS_THAT_BLOCK_BIDS = hooks_about("node", "cluster")


class Actions(NamedTuple):
    """What has become of actions since the last turn."""

    results: list[ActionRecord]
    unblocked: list[ActionRecord]
    under_way: set[str]
    """The ids of the findings for which an action is running."""


class Incidents:
    """Updated on the loop. `open`, `account` and `record` may be read from any thread."""

    def __init__(
        self,
        store: Store,
        tracker: Tracker,
        outbox: Outbox,
        plugins: Container[str],
        cluster: Cluster,
    ) -> None:
        """`plugins` are the names of the enabled plugins."""
        self.record, self.account = Record(store), GpuAccount()
        self.node_codes: dict[str, str] = {}
        """The code of each node's open incident, by node."""
        self.errors: dict[str, Exception] = {}
        """Why an incident could not be brought up to date, by its id."""
        self._tracker, self._outbox, self._plugins = tracker, outbox, plugins
        self._recorded = {each.id: each for each in self.record.open}
        self._grouping = Grouping(self._recorded.values(), tracker.save, join_alike=True)
        self._costs = Costs(self.account)
        self._timers: Timers[str] = Timers()
        self._open: dict[str, OpenIncident] = {}
        self._touched = {each.finding.id for each in tracker.opened}
        self._acted_for: dict[str, Group] = {}
        """The groups of findings that have closed while an action for them was running."""
        self._unposted: list[tuple[Notice, bool]] = []
        self._circumstances: object = None
        self._place_findings(cluster)
        self._inherited = self._grouping.groups.keys() - self._recorded.keys()
        """Unstored incidents of an earlier process. It has alerted those that are never stored."""
        outbox.restore(store, self._grouping.groups)

    @property
    def open(self) -> list[OpenIncident]:
        """The open incidents, the worst first."""
        shown = (each for each in self._open.copy().values() if not each.incident.is_aftermath)
        return sorted(shown, key=lambda each: each.incident.harm)

    @property
    def next_due(self) -> datetime | None:
        return self._timers.next

    def touch(self, finding_ids: Iterable[str]) -> None:
        """Note that these findings have opened, changed or closed."""
        self._touched.update(finding_ids)

    def note_gap(self, since: datetime) -> None:
        """Nothing was observed from that time until now."""
        self._costs.note_gap()
        self._circumstances = None
        for group in self._grouping.groups.values():
            if group.incident.id in self._recorded or group.incident.costed_until:
                group.incident = group.incident.unobserved_from(since)

    def update(
        self, cluster: Cluster, actions: Actions, expected_gpus: Mapping[str, int], now: datetime
    ) -> bool:
        """Returns whether `account` or `node_codes` may have changed."""
        grouping, nodes = self._grouping, self._update_account(cluster, expected_gpus, now)
        circumstances = cluster.knows("kubernetes"), cluster.dismissed
        is_new, self._circumstances = circumstances != self._circumstances, circumstances
        if nodes or is_new:
            grouping.changed.update(self._costs.note_losses(cluster, now))
        # A result belongs to a finding that may have opened or closed in this very turn.
        closed = self._place_findings(cluster, now)
        self._absorb_merged(now)
        self._note_actions(actions, closed)
        for id in closed:
            grouping.remove(id)
        due = map(grouping.groups.get, self._timers.take_due(now))
        grouping.changed.update(filter(None, (*due, *map(grouping.of_node, nodes))))
        for group in grouping.groups.values() if is_new or nodes else ():
            if is_new or (group.incident.node in nodes and not group.incident.namespace):
                grouping.changed.add(group)
        has_changed = bool(nodes or grouping.changed)
        while grouping.changed:
            self._review_alone(grouping.changed.pop(), cluster, now)
        self._post()
        return has_changed

    def hand_over(self, cluster: Cluster, now: datetime) -> None:
        """Stage all that is kept only in memory, for the next loop."""
        for group in list(self._grouping.groups.values()):
            open = self._open.get(group.incident.id)
            if open and not group.incident.is_worth_storing:
                self._alert_if_due(group, open, cluster, now, wait=False)
        self._post()
        self._outbox.store_all()

    def _update_account(
        self, cluster: Cluster, expected: Mapping[str, int], now: datetime
    ) -> set[str]:
        sizes = {**recovery.sizes_to_keep(self._recorded.values(), cluster), **expected}
        findings = self._tracker.open_findings(*_HOOKS_THAT_BLOCK_BIDS)
        return self.account.update(cluster, now, findings, sizes)

    def _note_actions(self, actions: Actions, closed: list[str]) -> None:
        for record in actions.results:
            self._note_result(record)
        for record in actions.unblocked:
            for group in self._groups_of(record):
                if group.latest_actions.get(record.action) is record:
                    del group.latest_actions[record.action]
                    self._grouping.changed.add(group)
        for id in self._acted_for.keys() - actions.under_way:
            if (group := self._acted_for.pop(id)).incident.id in self._grouping.groups:
                group.awaits_action = group in self._acted_for.values()
                self._grouping.changed.add(group)
        for id in actions.under_way.intersection(closed):
            if home := self._grouping.group_of(id):
                self._acted_for[id], home.awaits_action = home, True

    def _groups_of(self, record: ActionRecord) -> set[Group]:
        homes = (self._grouping.group_of(id) or self._acted_for.get(id) for id in record.findings)
        groups = filter(None, (*homes, self._grouping.of_node(record.node or "")))
        return {group for group in groups if group.incident.id in self._grouping.groups}

    def _note_result(self, record: ActionRecord) -> None:
        for group in self._groups_of(record):
            before = group.latest_actions.get(record.action)
            group.latest_actions[record.action] = record
            if record.has_run and record.done:
                done = dict.fromkeys((*group.incident.actions_done, _done(record, group.incident)))
                group.incident = replace(group.incident, actions_done=tuple(done)[:_ACTIONS_KEPT])
            if not before or _as_alerts_show(before) != _as_alerts_show(record):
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
        return closed

    def _absorb_merged(self, now: datetime) -> None:
        merged, self._grouping.merged = self._grouping.merged, []
        for old, group in merged:
            was, incident = old.incident.costed(now), group.incident
            alerted = (
                notices.merged_state(incident.alerted, was.alerted) if incident.nodes else None
            )
            group.incident = replace(
                incident,
                gpu_hours=incident.gpu_hours + was.gpu_hours,
                alerted=alerted or incident.alerted,
            )
            self._forget(old, now)
            self.record.remove(was.id)

    def _review_alone(self, group: Group, cluster: Cluster, now: datetime) -> None:
        """An error in one incident must not keep the others from being alerted."""
        try:
            self._review(group, cluster, now)
            self.errors.pop(group.incident.id, None)
        except Exception as error:
            self.errors[group.incident.id] = error
            self._timers.set(group.incident.id, now + _RETRY)

    def _review(self, group: Group, cluster: Cluster, now: datetime) -> None:
        if group.members and group.next_review and now < group.next_review:
            self._timers.set(group.incident.id, group.next_review)
            return
        group.next_review = now + timedelta(seconds=len(group.members) // _FINDINGS_PER_SECOND)
        for node in recovery.recovered_nodes(group, self.account, cluster):
            self._grouping.note_recovered(node, group)
            self.node_codes.pop(node, None)
        self._costs.charge(group, now)
        id, open = group.incident.id, summary.present(group, self.account, cluster, now)
        if id in self._inherited:
            self._inherited.remove(id)
            if open.alert_severity and not open.incident.is_worth_storing:
                points = notices.alert_points(group, open, cluster, now)
                self._note_alerted(group, notices.state_after_alert(open, list(points)))
        if recovery.is_over(group, self.account, cluster):
            self._close(group, cluster, now)
            return
        deadlines = [self._alert_if_due(group, open, cluster, now)]
        self._open[id] = replace(open, incident=(incident := group.incident))
        self._store(incident)
        self.node_codes |= dict.fromkeys(incident.faulty_nodes, incident.code)
        waits = (*notices.down_since(group, cluster), incident.rebooted_at)
        deadlines += [since + recovery.BACK_FOR_RENT for since in waits if since]
        deadlines += filter(None, (incident.spreads_until, recovery.overdue_at(group, cluster)))
        deadlines += attention.deadlines(group, now)
        self._timers.set(id, earliest(*(at for at in deadlines if at > now)))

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
        why = notices.reason_to_alert(open, points)
        if why is None or attention.is_silenced(group.incident, cluster):
            group.alert_pending_since = None
            return now
        group.alert_pending_since = group.alert_pending_since or now
        settled_at = group.alert_pending_since + notices.alert_delay(group, cluster)
        if wait and now < settled_at:
            return settled_at
        state = notices.state_after_alert(open, list(points))
        earlier_node = None if group.incident.alerted else self._alerted_node_like(group)
        notice = notices.alert(open, why, state, earlier_node, cluster, now)
        self._unposted.append((notice, group.incident.is_worth_storing))
        self._note_alerted(group, state)
        return now

    def _alerted_node_like(self, group: Group) -> str | None:
        node = self._grouping.earlier_node(group) if group.incident.is_node_incident else None
        other = self._grouping.of_node(node or "")
        return node if other and other.incident.alerted else None

    def _note_alerted(self, group: Group, state: AlertState) -> None:
        incident, group.alert_pending_since = group.incident, None
        titles = dict.fromkeys(incident.earlier_titles)
        if state.severity != "info" and not state.as_leftover:
            titles[incident.label] = None
        group.incident = replace(
            incident, alerted=state, earlier_titles=tuple(titles), maintained=False
        )

    def _close(self, group: Group, cluster: Cluster, now: datetime) -> None:
        incident = recovery.ended(group, self.account, cluster, self._plugins, now)
        left, alerted = list(group.members.values()), incident.alerted
        if alerted and alerted.as_leftover:
            self.record.remove(incident.id)
        else:
            codes = dict.fromkeys(e.finding.code for e in left if e.finding.severity != "info")
            if alerted or incident.maintained or incident.repaired or incident.earlier_titles:
                notice = notices.closing(incident, list(codes), now)
                self._unposted.append((notice, incident.is_worth_storing))
            self._store(incident)
        self._grouping.dissolve(group)
        self._forget(group, now)
        was_named = incident.maintained or incident.repaired
        was_named = was_named or bool(alerted and alerted.severity != "info")
        for tracked in left:
            home = self._grouping.place(tracked, cluster)
            severity = tracked.finding.severity
            is_urgent = severity == "critical" or tracked.escalation
            if was_named and not (home.incident.alerted or home.claims or is_urgent):
                self._note_alerted(home, AlertState(severity=severity, as_leftover=True))

    def _post(self) -> None:
        """Post last. The outbox writes the store before it sends, so the incident is in it."""
        unposted, self._unposted = self._unposted, []
        for notice, is_stored in unposted:
            self._outbox.post(notice, store=is_stored)

    def _store(self, incident: Incident) -> None:
        """Store the incident, unless its cost has only gone on at the rate that is stored."""
        known = self._recorded.get(incident.id)
        if known and known == replace(incident, **{f: getattr(known, f) for f in _COST_FIELDS}):
            return
        if known or incident.is_worth_storing:
            self._recorded[incident.id] = incident
            self.record.put(incident)

    def _forget(self, group: Group, now: datetime) -> None:
        id = group.incident.id
        self._timers.set(id, None)
        for kept in (self._open, self._recorded, self.errors):
            kept.pop(id, None)
        self._costs.release(group, now)
        for node in group.incident.faulty_nodes:
            self.node_codes.pop(node, None)


def _done(record: ActionRecord, incident: Incident) -> str:
    """An incident of many nodes names each kind of action once, without its node."""
    if incident.nodes and record.node and record.done.endswith(f" {record.node}"):
        return f"{record.done.removesuffix(record.node)}nodes"
    return record.done


def _as_alerts_show(record: ActionRecord) -> object:
    return record.result, record.detail, record.retry_at, record.done
