"""Collecting, on each turn of the loop, what `report`, the digest and the page show."""

from collections.abc import Iterable
from datetime import datetime

from akash_ext.alerts.incidents import Incidents
from akash_ext.alerts.outbox import Outbox
from akash_ext.api.facts import Cluster
from akash_ext.hooks.tracker import Tracked
from akash_ext.kube.store import Store
from akash_ext.reporting.cards import FailedCards
from akash_ext.reporting.digest import Digest
from akash_ext.reporting.hours import STORED_EVERY, Gpus, Hours, count_gpus
from akash_ext.reporting.period import Period, period_of


class Reporting:
    """Updated on the loop. `gpus`, `hours` and `cards` may be read from any thread."""

    def __init__(self, store: Store, incidents: Incidents, outbox: Outbox, digest_at: str) -> None:
        self.hours, self.cards = Hours(store), FailedCards(store)
        self.gpus: Gpus | None = None
        """The cluster's GPUs now; `None` while the cluster cannot be read."""
        self._incidents = incidents
        self._digest = Digest(digest_at, store, self.period, outbox)
        self._counted_with: object = None
        self._expire_at: datetime | None = None

    @property
    def next_due(self) -> datetime | None:
        return self._digest.next_due

    def period(self, since: datetime, until: datetime) -> Period:
        return period_of(self._incidents.record, self.cards, self.hours, since, until)

    def note_findings(self, changed: Iterable[Tracked], cluster: Cluster) -> None:
        for tracked in changed:
            finding = tracked.finding
            node = cluster.nodes.get(finding.node or "")
            if node and tracked.opened_at and (pci := finding.impact.failed_card):
                self.cards.put_fault(tracked, pci, node)

    def update(self, cluster: Cluster, now: datetime, *, nodes_changed: bool) -> None:
        known, incidents = cluster.knows("kubernetes"), self._incidents
        if nodes_changed or self._counted_with != (known, cluster.dropped):
            self._counted_with = known, cluster.dropped
            self.gpus = (
                count_gpus(incidents.availability, incidents.node_codes, cluster) if known else None
            )
        self.hours.note(self.gpus, cluster, now)
        self._digest.send_if_due(now)

    def drop_old(self, now: datetime) -> None:
        if not self._expire_at or now >= self._expire_at:
            self._expire_at = now + STORED_EVERY
            for kept in (self._incidents.record, self.cards, self.hours):
                kept.forget_old(now)

    def hand_over(self, cluster: Cluster, now: datetime) -> None:
        """Stage all that is kept only in memory, for the next loop."""
        self.hours.note(None, cluster, now)
        self.hours.save()
