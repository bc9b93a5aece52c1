"""The life cycle of findings: seen, confirmed, open, escalated and closed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.facts import Source, depends_on_any
from akash_ext.api.findings import (
    SEVERITY_RANK,
    ActionResult,
    Change,
    Cordon,
    Finding,
    PublishEvent,
    Request,
    Severity,
)
from akash_ext.clock import earliest
from akash_ext.kube.store import Store

TRACKED = "incident"
"""The prefix in the store. Origin, Progress and Tracked are part of stored format 1."""
REMEDY = "remedy "
"""The prefix of a remedy's key in `Tracked.progress`."""
ASKED_BY_PLUGIN = "it needs a person"
"""The `Tracked.escalation` of a finding that has `escalate`."""


class Origin(Struct, frozen=True):
    """The call that a finding came from. The subject of a cluster hook is empty."""

    plugin: str
    hook: str
    subject: str


class Progress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest attempt at one request."""

    result: ActionResult
    at: datetime
    """When the attempt ended. For `held`, when it may be retried."""
    failures: int = 0
    digest: str = ""
    """A hash of the request, to detect that an Event's note has changed."""


class Tracked(Struct, kw_only=True, omit_defaults=True):
    """A finding, with its history."""

    finding: Finding
    origin: Origin
    first_seen: datetime
    peak: Severity
    opened_at: datetime | None = None
    escalation: str | None = None
    """Why a person was called."""
    progress: dict[str, Progress] = {}
    incident: str = ""
    """The id of the incident that the finding belongs to."""


class Update(NamedTuple):
    """The effect of one call's findings."""

    changed: list[tuple[Finding | None, Finding | None]]
    """Each open finding that changed, before and after."""
    confirm_at: datetime | None
    """When to call again, for a finding that has yet to last long enough."""


class Tracker:
    def __init__(
        self, store: Store, on_change: Callable[[Change], None], *, one_pass: bool = False
    ) -> None:
        """With `one_pass` it starts empty, and every finding opens at once."""
        self.tracked: dict[str, Tracked] = {}
        self.current: set[str] = set()
        """Open findings that were last evaluated on known facts. Only these are acted on."""
        self._changed: set[str] = set()
        self._closed: list[Tracked] = []
        self._kept_open: set[str] = set()
        self._by_hook: dict[str, dict[str, Tracked]] = defaultdict(dict)
        self._by_origin: dict[Origin, set[str]] = {}
        self._editions: Counter[str] = Counter()
        self._listed: dict[tuple[str, ...], tuple[int, tuple[Finding, ...]]] = {}
        self._store = store
        self._on_change = on_change
        self._one_pass = one_pass
        for tracked in () if one_pass else store.read(TRACKED).values():
            self._add(tracked)

    @property
    def opened(self) -> list[Tracked]:
        """The open findings. Safe to read from any thread."""
        return [each for each in list(self.tracked.values()) if each.opened_at]

    @property
    def awaiting(self) -> list[Tracked]:
        """The findings that are not confirmed yet. Safe to read from any thread."""
        return [each for each in list(self.tracked.values()) if not each.opened_at]

    def take_changed(self) -> set[str]:
        """Ids of the findings that may have new work since the last call, or have closed."""
        changed, self._changed = self._changed, set()
        return changed

    def take_closed(self) -> list[Tracked]:
        closed, self._closed = self._closed, []
        return closed

    def keep_open(self, ids: set[str]) -> bool:
        """Keep these findings open although no hook reports them.

        Returns whether any was released.
        """
        before, self._kept_open = self._kept_open, ids
        return bool(before - ids)

    def origins(self) -> list[Origin]:
        return list(self._by_origin)

    def subjects(self, hook: str) -> set[str]:
        """Returns the subjects about which the hook reports a finding, open or not."""
        return {origin.subject for origin in self._by_origin if origin.hook == hook}

    def of_hooks(self, *hooks: str) -> Iterator[Tracked]:
        return (tracked for hook in hooks for tracked in self._by_hook[hook].values())

    def open_findings(self, *hooks: str) -> tuple[Finding, ...]:
        """Returns the open findings of these hooks. Safe to call from any thread.

        It returns the same tuple until one of the findings changes.
        """
        edition = sum(self._editions[hook] for hook in hooks)
        listed_at, findings = self._listed.get(hooks, (-1, ()))
        if listed_at != edition:
            if len(hooks) == 1:
                tracked = list(self._by_hook.get(hooks[0], {}).values())
                findings = tuple([each.finding for each in tracked if each.opened_at])
            else:
                findings = sum(map(self.open_findings, hooks), ())
            self._listed[hooks] = edition, findings
        return findings

    def report(
        self, origin: Origin, findings: Iterable[Finding], unknown: frozenset[Source], now: datetime
    ) -> Update:
        """Take one call's findings. Those that depend on an `unknown` source are frozen."""
        given = {f.id: f for f in findings}
        reported = {id: f for id, f in given.items() if not depends_on_any(f, unknown)}
        changed: list[tuple[Finding | None, Finding | None]] = []
        for id in self._by_origin.get(origin, set()) - reported.keys():
            tracked = self.tracked[id]
            self.current.discard(id)
            silent = id not in given and id not in self._kept_open
            if not tracked.opened_at:
                if not _only_lacks_a_reading(tracked.finding, unknown):
                    self._remove(tracked)
            elif silent and not depends_on_any(tracked.finding, unknown):
                self._close(tracked, now)
                changed.append((tracked.finding, None))
        confirm_at = None
        for id, finding in reported.items():
            tracked = self._tracked_for(finding, origin, now)
            before = tracked.finding if tracked.opened_at else None
            due = tracked.first_seen + finding.confirm_after
            if not before and due > now and not self._one_pass:
                tracked.finding = finding
                confirm_at = earliest(confirm_at, due)
            elif finding != before or id not in self.current:
                self._update(tracked, finding, now)
                changed.append((before, finding))
        return Update(changed, confirm_at)

    def suspend(self, origin: Origin) -> None:
        """Freeze the findings of a call that failed: they stay open, and are not acted on."""
        for id in list(self._by_origin.get(origin, ())):
            self.current.discard(id)
            if not self.tracked[id].opened_at:
                self._remove(self.tracked[id])

    def escalate(self, tracked: Tracked, reason: str, now: datetime) -> None:
        if tracked.escalation is None:
            tracked.escalation = reason
            tracked.peak = _worse(tracked.peak, "warning")
            self.save(tracked)
            self._notify("escalated", tracked, now, reason, needs_person=True)

    def de_escalate(self, tracked: Tracked) -> None:
        """The reason for which a person was called has passed."""
        reason = ASKED_BY_PLUGIN if tracked.finding.escalate else None
        if tracked.escalation not in (None, reason):
            tracked.escalation = reason
            self._changed.add(tracked.finding.id)
            self.save(tracked)

    def save(self, tracked: Tracked) -> None:
        # The next call repeats the requests. Store only those that must be undone when the finding
        # closes.
        lasting = tuple(filter(_is_undone_at_the_end, tracked.finding.requests))
        finding = replace(tracked.finding, requests=lasting, remedies=())
        self._store.put(TRACKED, finding.id, replace(tracked, finding=finding))

    def has_open(self, origin: Origin) -> bool:
        return any(self.tracked[id].opened_at for id in self._by_origin.get(origin, ()))

    def _tracked_for(self, finding: Finding, origin: Origin, now: datetime) -> Tracked:
        tracked = self.tracked.get(finding.id)
        if tracked is None:
            tracked = Tracked(finding=finding, origin=origin, first_seen=now, peak="info")
            self._add(tracked)
        elif tracked.origin != origin:
            self._remove(tracked)
            tracked.origin = origin
            self._add(tracked)
        return tracked

    def _update(self, tracked: Tracked, finding: Finding, now: datetime) -> None:
        was, tracked.finding = tracked.peak, finding
        tracked.peak = _worse(was, finding.severity)
        self.current.add(finding.id)
        self._changed.add(finding.id)
        calls_for_help = finding.escalate and tracked.escalation is None
        if not tracked.opened_at:
            tracked.opened_at = now
            self._notify("opened", tracked, now)
        elif tracked.peak != was and not calls_for_help:
            self._notify("escalated", tracked, now, f"it has become {tracked.peak}")
        if calls_for_help:
            self.escalate(tracked, ASKED_BY_PLUGIN, now)
        elif tracked.escalation == ASKED_BY_PLUGIN:
            self.de_escalate(tracked)
        self._editions[tracked.origin.hook] += 1
        self.save(tracked)

    def _close(self, tracked: Tracked, now: datetime) -> None:
        self._remove(tracked)
        self._changed.add(tracked.finding.id)
        self._closed.append(tracked)
        self._store.put(TRACKED, tracked.finding.id, None)
        self._notify("closed", tracked, now)

    def _add(self, tracked: Tracked) -> None:
        id = tracked.finding.id
        self.tracked[id] = self._by_hook[tracked.origin.hook][id] = tracked
        self._by_origin.setdefault(tracked.origin, set()).add(id)
        self._editions[tracked.origin.hook] += 1

    def _remove(self, tracked: Tracked) -> None:
        id, origin = tracked.finding.id, tracked.origin
        del self.tracked[id], self._by_hook[origin.hook][id]
        self._editions[origin.hook] += 1
        self._by_origin[origin].discard(id)
        if not self._by_origin[origin]:
            del self._by_origin[origin]

    def _notify(
        self,
        kind: Literal["opened", "escalated", "closed"],
        tracked: Tracked,
        now: datetime,
        reason: str | None = None,
        *,
        needs_person: bool = False,
    ) -> None:
        self._on_change(
            Change(
                kind=kind,
                finding=tracked.finding,
                at=now,
                opened_at=tracked.opened_at or now,
                severity=tracked.peak,
                reason=reason,
                needs_person=needs_person or tracked.finding.escalate,
            )
        )


def _is_undone_at_the_end(request: Request) -> bool:
    return isinstance(request, Cordon) or (
        isinstance(request, PublishEvent) and bool(request.afterwards)
    )


def _only_lacks_a_reading(finding: Finding, unknown: frozenset[Source]) -> bool:
    """Whether only a poll is unknown. Confirmation goes on, or a flaky poll would prevent it."""
    lacking = [source for source in unknown if depends_on_any(finding, [source])]
    return bool(lacking) and all(source.is_poll for source in lacking)


def _worse(one: Severity, other: Severity) -> Severity:
    return max(one, other, key=SEVERITY_RANK.__getitem__)
