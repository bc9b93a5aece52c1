"""Which changes deserve a message. Like findings that open together are one incident."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import get_args

from akash_ext import Change, Finding, Severity
from akash_ext_notify.messages import Message, closing, escalation, opening

# A storm reaches leases one after another; a node's cards or our sources fail at one stroke.
_LEASES_JOIN_FOR = timedelta(minutes=10)
_OTHERS_JOIN_FOR = timedelta(minutes=1)
# More than the host keeps waiting, so that a retry is always recognised.
_CHANGES_REMEMBERED = 50_000
_rank = get_args(Severity).index

Likeness = tuple[str | None, ...]


@dataclass
class _Group:
    first: Change
    severity: Severity
    escalated: bool
    open: set[str] = field(default_factory=set)
    size: int = 0


class Groups:
    def __init__(self, min_severity: Severity, tenant_faults: bool) -> None:
        self._min_severity = min_severity
        self._tenant_faults = tenant_faults
        self._by_finding: dict[str, _Group] = {}
        self._latest: dict[Likeness, _Group] = {}
        self._inherited_ends: dict[Likeness, datetime] = {}
        self._seen: dict[object, None] = {}

    def message_for(self, change: Change) -> Message | None:
        group = self._by_finding.get(change.finding.id)
        if not (group or self._matters(change)) or self._is_retry(change):
            return None
        if change.kind == "closed":
            return self._leave(group, change) if group else self._end_inherited(change)
        if group:
            return self._escalate(group, change)
        return self._enter(change)

    def _matters(self, change: Change) -> bool:
        diagnosis = change.finding.for_tenant
        if diagnosis and diagnosis.side == "tenant" and not self._tenant_faults:
            return False
        return _rank(change.severity) >= _rank(self._min_severity)

    def _is_retry(self, change: Change) -> bool:
        key = (change.finding.id, change.kind, change.at, change.reason)
        if key in self._seen:
            return True
        self._seen[key] = None
        if len(self._seen) > _CHANGES_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return False

    def _enter(self, change: Change) -> Message | None:
        finding, likeness = change.finding, _likeness(change.finding)
        group, message = self._latest.get(likeness), None
        if group and group.open and change.at - group.first.at < _joins_for(finding):
            message = self._escalate(group, change)
        else:
            group = _Group(change, change.severity, change.needs_person)
            self._latest[likeness] = group
            message = escalation(change) if group.escalated else opening(change)
        group.open.add(finding.id)
        group.size += 1
        self._by_finding[finding.id] = group
        return message

    def _escalate(self, group: _Group, change: Change) -> Message | None:
        if _rank(change.severity) > _rank(group.severity):
            group.severity = change.severity
            group.escalated |= change.needs_person
        elif change.needs_person and not group.escalated:
            group.escalated = True
        else:
            return None
        return escalation(change)

    def _leave(self, group: _Group, change: Change) -> Message | None:
        group.open.remove(change.finding.id)
        del self._by_finding[change.finding.id]
        if group.open:
            return None
        return closing(change if group.size == 1 else group.first, change.at, group.size)

    def _end_inherited(self, change: Change) -> Message | None:
        """It opened before this process began, so its fellows are not known."""
        likeness = _likeness(change.finding)
        told_at = self._inherited_ends.get(likeness)
        if told_at and change.at - told_at < _joins_for(change.finding):
            return None
        self._inherited_ends[likeness] = change.at
        return closing(change, change.at, 1)


def _likeness(finding: Finding) -> Likeness:
    if not finding.namespace:
        return finding.plugin, finding.code, finding.node
    # A tenant's crash must not hide one that is the provider's doing.
    side = finding.for_tenant.side if finding.for_tenant else None
    return finding.plugin, finding.code, "leases", side


def _joins_for(finding: Finding) -> timedelta:
    return _LEASES_JOIN_FOR if finding.namespace else _OTHERS_JOIN_FOR
