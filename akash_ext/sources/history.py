"""The exits of each lease. They outlive their pods, within limits on number and age."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from heapq import heapify, heappop, heappush

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.facts import Exit, LeaseId
from akash_ext.api.findings import Explain
from akash_ext.config import HistoryConfig

HISTORY = "history"
"""The prefix in the store."""
# A StatefulSet's next pod has the same name, and may be evicted with the same words.
_SAME_EVICTION = timedelta(minutes=1)
# Rejections that are further apart are a new storm, of which the tenant is notified again.
_SAME_STORM = timedelta(hours=1)
MOST_ENDED_WITHOUT_EXITS = 1000


class LeaseHistory(Struct, kw_only=True, omit_defaults=True):
    id: LeaseId | None = None
    exits: tuple[Exit, ...] = ()
    counts: dict[str, int] = {}
    dropped_until: dict[str, datetime] = {}
    """By service, the time of the newest exit that was dropped, so that it is not counted again."""
    ended_at: datetime | None = None
    services: tuple[str, ...] = ()
    """The services that the lease had when it ended."""


class History:
    def __init__(self, config: HistoryConfig, stored: Mapping[str, LeaseHistory]) -> None:
        self.leases = dict(stored)
        self.unsaved: set[str] = set()
        self._config = config
        self._total = sum(len(lease.exits) for lease in stored.values())
        self._counted_until = {name: dict(lease.dropped_until) for name, lease in stored.items()}
        self._rejected_until = {
            (name, exit.service): exit.at
            for name, lease in stored.items()
            for exit in lease.exits
            if exit.rejected_pods
        }
        self._ended = {name: lease.ended_at for name, lease in stored.items() if lease.ended_at}

    def record(
        self,
        namespace: str,
        lease_id: LeaseId | None,
        exits: Iterable[Exit],
        now: datetime,
        seen_before: Iterable[Exit] = (),
    ) -> None:
        """Add the exits that are new. `seen_before` are those of the pod's previous status."""
        counted_until = self._counted_until.get(namespace, {})
        seen = {exit.id for exit in seen_before}
        for exit in exits:
            lease = self.leases.get(namespace) or LeaseHistory(id=lease_id)
            kept = next((old for old in lease.exits if _is_same(old, exit)), None)
            is_new = exit.id not in seen and not _is_before(exit, counted_until.get(exit.service))
            if kept:
                if (completed := _completed(kept, exit)) != kept:
                    self._set(
                        namespace, lease, [completed if e is kept else e for e in lease.exits]
                    )
            elif is_new and exit.rejected_pods:
                self._fold_rejection(namespace, lease, exit, now)
            elif is_new:
                counted = lease.counts.get(exit.service, 0)
                lease.counts[exit.service] = counted + _newly_seen(lease, exit)
                self._add(namespace, lease, lease.exits, exit, now)

    def explain(
        self, namespace: str, plugins: Sequence[str], diagnoses: Mapping[str, Explain]
    ) -> bool:
        """Store diagnoses, and return whether one replaced another plugin's."""
        if not diagnoses or not (lease := self.leases.get(namespace)):
            return False
        before = lease.exits
        exits = [_explained(exit, plugins, diagnoses.get(exit.id)) for exit in before]
        if tuple(exits) != before:
            self._set(namespace, lease, exits)
        return any(
            new.diagnosed_by != old.diagnosed_by for old, new in zip(before, exits, strict=True)
        )

    def keep_ending(self, namespace: str, lease_id: LeaseId, services: Iterable[str]) -> None:
        """Record an ending lease, so that it can be looked up even if nothing in it ever failed."""
        lease = self.leases.setdefault(namespace, LeaseHistory(id=lease_id))
        if not lease.services:
            lease.services = tuple(sorted(set(services))[: self._config.exits_per_lease])
            self.unsaved.add(namespace)

    def set_ended(self, namespace: str, at: datetime | None) -> None:
        lease = self.leases.get(namespace)
        if lease and bool(lease.ended_at) != bool(at):
            lease.ended_at = at
            self._ended.pop(namespace, None)
            self._ended.update({namespace: at} if at else {})
            self.unsaved.add(namespace)

    def tidy(self, now: datetime, *, by_age: bool) -> set[str]:
        """Drop what is over the limits on age and number. Returns the leases that changed."""
        horizon = now - timedelta(days=self._config.keep_days)
        changed = {name for name, ended_at in self._ended.items() if by_age and ended_at <= horizon}
        for namespace in changed:
            self._forget(namespace)
        if len(self._ended) > MOST_ENDED_WITHOUT_EXITS:
            changed |= self._drop_ended_without_exits()
        if self._total > self._config.exits_in_total:
            # Make room for many at once, so that a full history is not sorted for each exit.
            changed |= self._shrink_to(self._config.exits_in_total * 19 // 20)
        return changed

    def _drop_ended_without_exits(self) -> set[str]:
        """Drop the oldest leases of the tenant who has the most."""
        quiet = [name for name in self._ended if not self.leases[name].exits]
        if (excess := len(quiet) - MOST_ENDED_WITHOUT_EXITS) <= 0:
            return set()
        by_tenant = self._by_tenant(sorted(quiet, key=self._ended.__getitem__))
        dropped = {max(by_tenant, key=len).pop(0) for _ in range(excess)}
        for namespace in dropped:
            self._forget(namespace)
        return dropped

    def _shrink_to(self, total: int) -> set[str]:
        """Drop exits of the tenant who has the most, so that a crash loop harms no other tenant."""
        by_tenant = self._by_tenant(name for name, lease in self.leases.items() if lease.exits)
        largest = [(-sum(map(self._length, names)), names) for names in by_tenant]
        heapify(largest)
        changed = set()
        while self._total > total:
            (negated, names), before = heappop(largest), self._total
            changed.add(self._drop_from(names))
            heappush(largest, (negated + before - self._total, names))
        return changed

    def _drop_from(self, names: list[str]) -> str:
        """Drop the lease that ended first, or else an exit of the longest history. Returns it."""
        if ended := [name for name in names if name in self._ended]:
            names.remove(name := min(ended, key=self._ended.__getitem__))
            self._forget(name)
        else:
            name = max(names, key=self._length)
            self._trim(name, self.leases[name], self._length(name) - 1)
        return name

    def _by_tenant(self, names: Iterable[str]) -> list[list[str]]:
        by_tenant = defaultdict(list)
        for name in names:
            lease_id = self.leases[name].id
            by_tenant[lease_id.owner if lease_id else name].append(name)
        return list(by_tenant.values())

    def _length(self, namespace: str) -> int:
        return len(self.leases[namespace].exits)

    def _fold_rejection(
        self, namespace: str, lease: LeaseHistory, exit: Exit, now: datetime
    ) -> None:
        """Merge a rejection into its service's one entry for them, which describes the latest."""
        if _is_before(exit, self._rejected_until.get((namespace, exit.service))):
            return
        folded = next(
            (e for e in lease.exits if e.rejected_pods and e.service == exit.service), None
        )
        entry = _folded(folded, exit) if folded else exit
        others = (old for old in lease.exits if old is not folded)
        self._add(namespace, lease, others, entry, now)

    def _add(
        self, namespace: str, lease: LeaseHistory, others: Iterable[Exit], exit: Exit, now: datetime
    ) -> None:
        """Sets the lease's exits to `others` and `exit`, in order and within the limits."""
        added = replace(exit, seen_at=exit.seen_at or now)
        self._set(namespace, lease, sorted((*others, added), key=lambda e: e.at))
        self._trim(namespace, lease, self._config.exits_per_lease)

    def _trim(self, namespace: str, lease: LeaseHistory, limit: int) -> None:
        if len(lease.exits) <= min(limit, self._config.exits_per_service):
            return
        exits = list(lease.exits)
        lengths = Counter(exit.service for exit in exits)
        while exits:
            service, length = lengths.most_common(1)[0]
            if length <= self._config.exits_per_service and len(exits) <= limit:
                break
            dropped = exits.pop(next(i for i, e in enumerate(exits) if e.service == service))
            lengths[service] -= 1
            lease.dropped_until[service] = max(
                dropped.at, lease.dropped_until.get(service, dropped.at)
            )
        self._set(namespace, lease, exits)

    def _set(self, namespace: str, lease: LeaseHistory, exits: list[Exit]) -> None:
        self._total += len(exits) - len(lease.exits)
        lease.exits = tuple(exits)
        self.leases[namespace] = lease
        self.unsaved.add(namespace)

    def _forget(self, namespace: str) -> None:
        self._total -= len(self.leases.pop(namespace).exits)
        self._ended.pop(namespace, None)
        self._counted_until.pop(namespace, None)
        self.unsaved.add(namespace)


def _folded(entry: Exit, exit: Exit) -> Exit:
    # An exit that has been in a history already is another replica's entry for the same pods.
    total = (max if exit.seen_at else sum)((entry.rejected_pods, exit.rejected_pods))
    if exit.at < entry.at:
        return replace(entry, rejected_pods=total)
    if exit.at - entry.at > _SAME_STORM:
        return replace(exit, rejected_pods=total)
    if (exit.node, exit.reason, exit.message) == (entry.node, entry.reason, entry.message):
        return replace(entry, pod=exit.pod, at=exit.at, rejected_pods=total)
    return replace(exit, id=entry.id, seen_at=entry.seen_at, rejected_pods=total)


def _completed(kept: Exit, exit: Exit) -> Exit:
    """Merge later facts into an exit: its restart, exit code, eviction or cause."""
    if kept.rejected_pods or exit.rejected_pods:
        return kept
    updated = replace(
        kept,
        oom_kill=kept.oom_kill or exit.oom_kill,
        failed_probe=kept.failed_probe or exit.failed_probe,
    )
    if updated != kept and not kept.diagnosed_by:
        updated = replace(updated, diagnosis=None)
    if exit.restarted_at and not kept.restarted_at:
        return replace(updated, restarted_at=exit.restarted_at, restart_count=exit.restart_count)
    if (exit.exit_code is not None and kept.exit_code is None) or (
        exit.message and not kept.message
    ):
        return replace(exit, id=kept.id, seen_at=kept.seen_at)
    return updated


def _explained(exit: Exit, plugins: Sequence[str], explain: Explain | None) -> Exit:
    if explain is None or (exit.diagnosed_by and exit.diagnosed_by not in plugins):
        return exit
    return replace(exit, diagnosis=explain.diagnosis, diagnosed_by=plugins[0] if plugins else None)


def _newly_seen(lease: LeaseHistory, exit: Exit) -> int:
    """Returns how many exits this one reveals. A status shows only the last of those we missed."""
    siblings = [
        old
        for old in lease.exits
        if (old.pod, old.container) == (exit.pod, exit.container) and not old.rejected_pods
    ]
    if any(old.at > exit.at and _ordinal(old) > _ordinal(exit) for old in siblings):
        return 0
    if siblings:
        return max(1, _ordinal(exit) - _ordinal(siblings[-1]))
    # The container's earlier exits may have been counted and then dropped.
    return 1 if exit.service in lease.dropped_until else max(1, _ordinal(exit))


def _ordinal(exit: Exit) -> int:
    """Returns the exit's number among its container's exits, from 1."""
    return exit.restart_count + (exit.restarted_at is None)


def _is_before(exit: Exit, time: datetime | None) -> bool:
    return time is not None and exit.at <= time


def _is_same(old: Exit, new: Exit) -> bool:
    if old.id == new.id:
        return True
    if new.is_inferred and not old.rejected_pods:
        # akash-ext may have recorded this exit earlier, while the pod's status still showed it.
        return (old.pod, old.container, _ordinal(old)) == (new.pod, new.container, _ordinal(new))
    if (
        new.message is None
        or new.rejected_pods
        or old.rejected_pods
        or old.restarted_at
        or (old.pod, old.container) != (new.pod, new.container)
    ):
        return False
    # A container's exit may be seen before the pod's status says that it was an eviction.
    if new.finished_at:
        return old.finished_at == new.finished_at
    # Later still, the kubelet may lose the container's times.
    same_ending = old.finished_at is not None and old.message == new.message
    return same_ending and abs(old.at - new.at) <= _SAME_EVICTION
