"""What incidents cost in GPU-hours, from the GPU account. No loss is charged to two of them."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from itertools import pairwise

from msgspec.structs import replace

from akash_ext.alerts.availability import PROVIDER, GpuAccount
from akash_ext.alerts.grouping import Group, losses_of
from akash_ext.api.facts import Cluster

# Enough for the minutes that a finding takes to be confirmed.
_CHANGES_KEPT = 500


class Costs:
    """Charges each loss of `GpuAccount.losses` to one incident, from when its fault began."""

    def __init__(self, account: GpuAccount) -> None:
        self._account = account
        self._history: deque[tuple[datetime, Mapping[str, int]]] = deque(maxlen=_CHANGES_KEPT)
        self._payers: dict[str, Group] = {}
        self._charged_until: dict[str, datetime] = {}

    def note_losses(self, cluster: Cluster, now: datetime) -> list[Group]:
        """Call it when the account has changed. Returns the groups whose cost may follow."""
        if not cluster.knows("kubernetes"):
            self._history.clear()
            return []
        before, losses = self._history[-1][1] if self._history else None, self._account.losses()
        if losses != before:
            self._history.append((now, losses))
        changed = {key for key, _ in losses.items() ^ (before or {}).items()}
        return [self._payers[key] for key in (*changed, PROVIDER) if key in self._payers]

    def note_gap(self) -> None:
        self._history.clear()

    def charge(self, group: Group, now: datetime) -> None:
        """Bring the incident's cost up to now, and set the rate at which it goes on."""
        incident, wanted = group.incident.costed(now), losses_of(group)
        if group.incident.costed_until is None:
            observed_from = self._history[0][0] if self._history else now
            unobserved = max(0, (observed_from - incident.began).total_seconds())
            incident = replace(incident, unobserved_seconds=unobserved)
        self.release(group, now, keep=wanted)
        hours = incident.gpu_hours
        for key, since in wanted.items():
            if key not in self._payers:
                self._payers[key] = group
                hours += self._hours(key, max(since, self._charged_until.pop(key, since)), now)
        own = [key for key in wanted if self._payers[key] is group]
        losses = self._history[-1][1] if self._history else {}
        by_node = self._account.by_node
        affected = (self._account.total if key == PROVIDER else by_node.get(key) for key in own)
        group.incident = replace(
            incident,
            gpu_hours=hours,
            gpus_lost=sum(losses.get(key, 0) for key in own),
            is_observed=bool(self._history) and not any(each and each.unknown for each in affected),
        )

    def release(self, group: Group, now: datetime, keep: Mapping[str, object] = {}) -> None:
        for key in [k for k, payer in self._payers.items() if payer is group and k not in keep]:
            del self._payers[key]
            self._charged_until[key] = now

    def _hours(self, key: str, since: datetime, now: datetime) -> float:
        spans = pairwise((*self._history, (now, {})))
        return sum(
            losses.get(key, 0) * max(0, (end - max(start, since)).total_seconds()) / 3600
            for (start, losses), (end, _) in spans
        )
