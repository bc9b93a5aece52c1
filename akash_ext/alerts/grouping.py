"""Groups open findings into incidents, by cause, and chooses each incident's lead finding.

A finding that takes a node's GPUs out of use is a node fault. Other findings about that node, or
about a lease that it has hit, are its consequences, unless they are a tenant's own fault. The same
finding on many nodes at once is one incident, with a common cause.

Other findings share an incident if they open close together and come from one plugin about one
node, are about one service of a lease, or have the same code and side in any leases.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.alerts.availability import LEAK, PROVIDER
from akash_ext.alerts.causes import (
    SPREADS_WITHIN,
    RecentFaults,
    Subject,
    common_cause,
    explained_sources,
    is_maintenance,
    is_node_fault,
    leases_at_risk,
    nearness_to_cause,
    side_of,
    subjects,
    takes_gpus,
)
from akash_ext.alerts.record import (
    Incident,
    harm,
    node_cause,
)
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, ActionRecord, Finding
from akash_ext.hooks.tracker import Origin, Tracked

# A storm reaches leases one after another, while a node's cards or our sources fail together.
_LEASES_JOIN_FOR, _OTHERS_JOIN_FOR = timedelta(minutes=10), timedelta(minutes=1)
# A consequence can be confirmed sooner than its cause.
_BEFORE_ITS_CAUSE = timedelta(minutes=2)
_TITLES_KEPT = 10


class Group(Struct, eq=False):
    """An open incident, with the state that is kept only in memory."""

    incident: Incident
    members: dict[str, Tracked] = {}
    nearness: dict[str, tuple[object, ...]] = {}
    """Each member's `nearness_to_cause`."""
    claims: set[Subject] = set()
    """Findings about these subjects are consequences of this incident."""
    is_only_short: bool = False
    """Its node only lacks some GPUs. That may last, and is the cause of nothing else there."""
    lead: Finding | None = None
    """The finding nearest to the cause that the incident has had."""
    last_member: Tracked | None = None
    latest_actions: dict[str, ActionRecord] = {}
    """The latest result of each action, by the action's name."""
    namespaces: set[str] = set()
    awaits_action: bool = False
    """Its findings may have closed, but the result of an action for them has yet to come."""
    alert_pending_since: datetime | None = None
    """Since when an alert has been waiting to be sent."""
    next_review: datetime | None = None
    """A very large group is summarised again no earlier than this."""


class Grouping:
    def __init__(
        self, stored: Iterable[Incident], save: Callable[[Tracked], None], *, join_alike: bool
    ) -> None:
        """With `join_alike`, similar findings that open together share an incident and an alert."""
        self._join_alike = join_alike
        self.groups: dict[str, Group] = {}
        self.changed: set[Group] = set()
        self.merged: list[tuple[Group, Group]] = []
        """Groups whose findings all turned out to belong to another, each with that other."""
        self._save = save
        self._group_by_finding: dict[str, Group] = {}
        self._by_cause: dict[str, list[Group]] = defaultdict(list)
        self._claimed: dict[Subject, Group] = {}
        self._about: dict[Subject, set[str]] = defaultdict(set)
        self._subjects: dict[str, list[Subject]] = {}
        self._recent = RecentFaults()
        self._common_causes: dict[str, str | None] = {}
        """Each finding's `common_cause` when it was last placed."""
        for incident in stored:
            self._add(incident)

    def group_of(self, finding_id: str) -> Group | None:
        return self._group_by_finding.get(finding_id)

    def of_node(self, node: str) -> Group | None:
        return self._claimed.get(("node", node))

    def place(self, tracked: Tracked, cluster: Cluster, now: datetime | None = None) -> Group:
        """Put a finding that has opened or changed into its group. Without `now`, it is old."""
        finding, home = tracked.finding, self._group_by_finding.get(tracked.finding.id)
        self._index(finding.id, subjects(finding))
        earlier = home or self.groups.get(tracked.incident)
        cause, noted = common_cause(finding, cluster), self._common_causes.get(finding.id)
        self._common_causes[finding.id] = cause
        if noted and noted != cause:
            self._recent.remove(noted, finding.id)
        left = self._leave_common(finding, cause)
        # A finding counts as a new fault when it opens, and when it begins to take GPUs away.
        is_new_fault = cause != noted and (not earlier or (home and takes_gpus(finding)))
        if cause and is_new_fault and self._join_alike and not self.of_node(finding.node or ""):
            self._join_common(cause, tracked, cluster, now or _opened_at(tracked))
            earlier = self._group_by_finding.get(finding.id)
        # A finding from before its node went down stays in its own incident.
        is_new = not earlier or earlier.incident.severity == "info"
        if left or (is_node_fault(finding, cluster) and (is_new or takes_gpus(finding))):
            name = finding.node or ""
            # A finding that has been in an incident may have been the first of that one, too.
            again_at = now if home else None
            group = self.of_node(name) or self._open(node_cause(name), tracked, cluster, again_at)
        elif earlier and earlier.claims:
            group = earlier
        else:
            group = self._claimant(tracked) or earlier or self._alike(tracked, cluster)
        is_first = not group.members or group.members.keys() == {finding.id}
        self._move(tracked, group)
        if is_node_fault(finding, cluster) and group is self.of_node(finding.node or ""):
            self._note_node_fault(finding, group, cluster, is_first=is_first)
        if left:
            self._take_along(finding.node, left, group)
        for subject in explained_sources(finding, cluster):
            self._claim(subject, group)
        return group

    def note_recovered(self, node: str, group: Group) -> None:
        """One of the nodes of a common fault is back, so its next fault is a new one."""
        self._unclaim(node, group)
        group.incident = replace(group.incident, recovered=(*group.incident.recovered, node))

    def earlier_node(self, group: Group) -> str | None:
        """Returns another node that has just had the same fault as the group's node."""
        causes = filter(None, map(self._common_causes.get, group.members))
        nodes = (node for cause in causes for node in self._recent.nodes_with(cause))
        return next((node for node in nodes if node != group.incident.node), None)

    def remove(self, finding_id: str) -> None:
        """Take a closed finding out of its group."""
        self._index(finding_id, [])
        self._recent.remove(self._common_causes.pop(finding_id, None) or "", finding_id)
        if home := self._group_by_finding.pop(finding_id, None):
            home.last_member = home.members.pop(finding_id)
            del home.nearness[finding_id]
            self.changed.add(home)

    def dissolve(self, group: Group) -> list[Tracked]:
        """Remove a group, and return its remaining findings, which now have none."""
        del self.groups[group.incident.id]
        self._by_cause[cause := group.incident.cause].remove(group)
        if not self._by_cause[cause]:
            del self._by_cause[cause]
        self.changed.discard(group)
        for subject in group.claims:
            del self._claimed[subject]
        for id in group.members:
            del self._group_by_finding[id]
        return list(group.members.values())

    def _note_node_fault(
        self, finding: Finding, group: Group, cluster: Cluster, *, is_first: bool
    ) -> None:
        without_shortage = replace(finding, impact=replace(finding.impact, gpus_missing=False))
        if not is_node_fault(without_shortage, cluster):
            group.is_only_short |= is_first and not group.incident.fault_ended_at
        else:
            group.is_only_short = False
        self._gather(("node", finding.node or ""), group)

    def _leave_common(self, finding: Finding, cause: str | None) -> Group | None:
        """Take a node out of a common fault if it gets another fault, or goes into maintenance.

        Returns the group that it has left.
        """
        group = self.of_node(node := finding.node or "")
        if not group or not group.incident.nodes:
            return None
        has_failed = finding.impact.failed_card and takes_gpus(finding) and cause
        if not (is_maintenance(finding) or (has_failed and cause != group.incident.cause)):
            return None
        self._unclaim(node, group)
        others = tuple(name for name in group.incident.nodes if name != node)
        group.incident = replace(group.incident, nodes=others)
        return group

    def _take_along(self, node: str | None, old: Group, group: Group) -> None:
        """Move a node's findings after it, or all of them if it was the last faulty node."""
        if set(old.incident.nodes) <= set(old.incident.recovered):
            moving = self._merge(old, group)
        else:
            moving = [each for each in old.members.values() if each.finding.node == node]
        for tracked in moving:
            self._move(tracked, group)

    def _unclaim(self, node: str, group: Group) -> None:
        group.claims.remove(("node", node))
        del self._claimed["node", node]
        self.changed.add(group)

    def _join_common(self, cause: str, tracked: Tracked, cluster: Cluster, now: datetime) -> None:
        """Move a new fault into the incident of a common cause, if it has or now makes one."""
        finding, joining = tracked.finding, [tracked]
        group = next((g for g in self._by_cause.get(cause, ()) if _is_spreading(g, now)), None)
        if group is None:
            if not (ids := self._recent.add(cause, finding.id, finding.node or "", now, cluster)):
                return
            joining[:0] = (self._group_by_finding[id].members[id] for id in ids if id != finding.id)
            first = joining[0]
            group = self._open(cause, first, cluster, now, nodes=(first.finding.node or "",))
        group.incident = replace(group.incident, spreads_until=now + SPREADS_WITHIN)
        for each in joining:
            self._add_node(name := each.finding.node or "", group)
            # A warning stays with its node's own fault, if the node has one by now.
            if self.of_node(name) in (None, group):
                self._move(each, group)

    def _add_node(self, node: str, group: Group) -> None:
        nodes, recovered = {*group.incident.nodes, node}, set(group.incident.recovered) - {node}
        group.incident = replace(
            group.incident, nodes=tuple(sorted(nodes)), recovered=tuple(sorted(recovered))
        )
        if not group.incident.is_node_incident:
            return
        if (own := self.of_node(node)) and not own.incident.nodes:
            for tracked in self._merge(own, group):
                self._move(tracked, group)
        self._claim(("node", node), group)
        self._gather(("node", node), group)

    def _merge(self, old: Group, group: Group) -> list[Tracked]:
        """Make `old` a part of `group`, and return its findings, which have yet to be moved."""
        self.merged.append((old, group))
        was, incident = old.incident, group.incident
        group.incident = replace(
            incident,
            earlier_titles=(*was.earlier_titles, *incident.earlier_titles)[-_TITLES_KEPT:],
            actions_done=tuple(dict.fromkeys((*incident.actions_done, *was.actions_done))),
            gpus_expected=was.gpus_expected | incident.gpus_expected,
        )
        group.latest_actions = old.latest_actions | group.latest_actions
        return self.dissolve(old)

    def _claimant(self, tracked: Tracked) -> Group | None:
        claimants = filter(None, map(self._claimed.get, self._subjects.get(tracked.finding.id, ())))
        late_enough = _opened_at(tracked) + _BEFORE_ITS_CAUSE
        causes = (each for each in claimants if not each.is_only_short)
        return next((each for each in causes if each.incident.opened_at <= late_enough), None)

    def _alike(self, tracked: Tracked, cluster: Cluster) -> Group:
        finding = tracked.finding
        if not self._join_alike:
            return self._open(finding.id, tracked, cluster)
        if sibling := self._about_the_same_service(tracked):
            return sibling
        if finding.namespace:
            # A tenant's crash must not hide one that is the provider's doing.
            cause = f"{finding.plugin}|{finding.code}|leases/{side_of(finding)}"
        else:
            cause = f"{finding.plugin}|{'' if finding.node else finding.code}|{finding.node or ''}"
        window = _LEASES_JOIN_FOR if finding.namespace else _OTHERS_JOIN_FOR
        for group in self._by_cause.get(cause, ()):
            if abs(_opened_at(tracked) - group.incident.opened_at) < window:
                return group
        return self._open(cause, tracked, cluster)

    def _about_the_same_service(self, tracked: Tracked) -> Group | None:
        """Returns the group of a finding with the same lease and key, if both opened together."""
        finding = tracked.finding
        of_lease = self._about.get(("lease", finding.namespace or ""), set())
        if not finding.key or finding.id not in of_lease:
            return None
        for id in sorted(of_lease):
            home = self._group_by_finding.get(id)
            if home and home.members[id].finding.key == finding.key:
                apart = abs(_opened_at(tracked) - _opened_at(home.members[id]))
                return home if apart < _OTHERS_JOIN_FOR else None
        return None

    def _open(
        self,
        cause: str,
        tracked: Tracked,
        cluster: Cluster,
        again_at: datetime | None = None,
        nodes: tuple[str, ...] = (),
    ) -> Group:
        finding, at = tracked.finding, _opened_at(tracked)
        node = None if nodes else cluster.nodes.get(finding.node or "")
        ids = (_incident_id(cause, at, again_at or at, number) for number in count())
        incident = Incident(
            id=next(id for id in ids if id not in self.groups),
            cause=cause,
            code=finding.code,
            severity=tracked.peak,
            message=finding.message,
            node=None if nodes else finding.node,
            nodes=nodes,
            namespace=finding.namespace,
            side=side_of(finding),
            began_at=_began_at(tracked, cluster),
            opened_at=at,
            boot_id=node.boot_id if node else None,
        )
        return self._add(incident)

    def _add(self, incident: Incident) -> Group:
        self.groups[incident.id] = group = Group(incident)
        self._by_cause[incident.cause].append(group)
        self.changed.add(group)
        for node in incident.faulty_nodes:
            if self._claimed.setdefault(("node", node), group) is group:
                group.claims.add(("node", node))
        return group

    def _claim(self, subject: Subject, group: Group) -> None:
        if subject in self._claimed:
            return
        self._claimed[subject] = group
        group.claims.add(subject)
        self._gather(subject, group)

    def _gather(self, subject: Subject, group: Group) -> None:
        """Move the findings about a subject that the group has claimed into it."""
        for id in list(self._about.get(subject, ())):
            home = self._group_by_finding.get(id)
            if home and not home.claims and self._claimant(home.members[id]) is group:
                self._move(home.members[id], group)

    def _move(self, tracked: Tracked, group: Group) -> None:
        id, namespace = tracked.finding.id, tracked.finding.namespace
        home = self._group_by_finding.get(id)
        self._group_by_finding[id] = group
        group.members[id] = tracked
        group.nearness[id] = nearness_to_cause(tracked.finding)
        self.changed.add(group)
        if tracked.incident != group.incident.id:
            tracked.incident = group.incident.id
            self._save(tracked)
        if home and home is not group:
            del home.members[id], home.nearness[id]
            self.changed.add(home)
            if not home.members and not home.incident.is_node_incident:
                self._merge(home, group)
        if namespace and group.incident.is_node_incident:
            self._claim(("lease", namespace), group)

    def _index(self, id: str, subjects: list[Subject]) -> None:
        for subject in self._subjects.pop(id, ()):
            self._about[subject].discard(id)
            if not self._about[subject]:
                del self._about[subject]
        if subjects:
            self._subjects[id] = subjects
        for subject in subjects:
            self._about[subject].add(id)


def losses_of(group: Group) -> dict[str, datetime]:
    """Returns the keys of `GpuAccount.losses` that the incident explains, and since when."""
    incident = group.incident
    losses = dict.fromkeys(incident.faulty_nodes, incident.began)
    for tracked in group.members.values():
        finding = tracked.finding
        if finding.node in losses and incident.nodes and not finding.namespace:
            losses[finding.node] = max(incident.began, finding.impact.since or tracked.first_seen)
        elif finding.node or finding.namespace:
            continue
        elif finding.impact.blocks_bids or ("source", "provider") in subjects(finding):
            losses[PROVIDER] = incident.began
        elif finding.impact.gpus_missing:
            losses[LEAK] = incident.began
    return losses


def by_cause(
    findings: Sequence[Finding], cluster: Cluster, now: datetime, losses: Mapping[str, int]
) -> list[list[Finding]]:
    """Group the findings of a single pass, the worst first. Each group begins with its cause.

    `losses` is as from `GpuAccount.losses`.
    """
    grouping = Grouping((), lambda tracked: None, join_alike=False)
    for finding in findings:
        origin = Origin(finding.plugin, "", "")
        tracked = Tracked(finding=finding, origin=origin, first_seen=now, peak=finding.severity)
        grouping.place(tracked, cluster)
    groups: dict[Group, list[Finding]] = {}
    for finding in findings:
        if group := grouping.group_of(finding.id):
            groups.setdefault(group, []).append(finding)

    def harm_of(group: Group) -> tuple[float, ...]:
        severity = min((each.severity for each in groups[group]), key=lambda s: -SEVERITY_RANK[s])
        lost = sum(losses.get(key, 0) for key in losses_of(group))
        return harm(severity, len(leases_at_risk(groups[group])), lost)

    return [sorted(groups[group], key=nearness_to_cause) for group in sorted(groups, key=harm_of)]


def _incident_id(cause: str, opened_at: datetime, at: datetime, number: int) -> str:
    """Every replica derives the same id, so that an alert is not sent twice."""
    digest = blake2b(f"{cause}{at}{number or ''}".encode(), digest_size=4).hexdigest()
    return f"{opened_at:%Y%m%dT%H%M%S}-{digest}"


def _is_spreading(group: Group, now: datetime) -> bool:
    return now < (group.incident.spreads_until or now)


def _opened_at(tracked: Tracked) -> datetime:
    return tracked.opened_at or tracked.first_seen


def _began_at(tracked: Tracked, cluster: Cluster) -> datetime:
    """A fault's own date is by the node's clock, so it counts only if it is plausible."""
    since, node = tracked.finding.impact.since, cluster.nodes.get(tracked.finding.node or "")
    if since and node and node.ready_since and node.ready_since <= since:
        return min(since, tracked.first_seen)
    return tracked.first_seen
