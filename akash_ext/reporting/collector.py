"""Collecting, on each turn of the loop, what `report`, the daily messages and the page show."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from akash_ext.alerts.availability import NODE, OBSTACLES, Gpus
from akash_ext.alerts.incidents import Incidents
from akash_ext.alerts.outbox import Outbox
from akash_ext.api.facts import Cluster
from akash_ext.clock import earliest
from akash_ext.hooks.tracker import Tracked
from akash_ext.kube.store import Store
from akash_ext.reporting.activity import ActivityLog, Gap
from akash_ext.reporting.cards import FailedCards
from akash_ext.reporting.daily import Digest, Reminder
from akash_ext.reporting.hours import STORED_EVERY, Hours
from akash_ext.reporting.market import Market
from akash_ext.reporting.period import Period, period_of
from akash_ext.reporting.standing import Standing
from akash_ext.sources.world import World


class Reporting:
    """Updated on the loop. Everything public may be read from any thread."""

    def __init__(
        self, store: Store, world: World, incidents: Incidents, outbox: Outbox, digest_at: str
    ) -> None:
        self.hours, self.cards, self.activity = Hours(store), FailedCards(store), ActivityLog(store)
        self.market = Market(store)
        self.gpus: Gpus | None = None
        """The cluster's GPUs now; `None` while the cluster cannot be read."""
        self._world, self._incidents, self._outbox = world, incidents, outbox
        self._digest = Digest(digest_at, store, self.period, outbox)
        self._reminder = Reminder(store, outbox)
        self._by_incident: Gpus | None = None
        self._circumstances: object = None
        self._expire_at: datetime | None = None

    @property
    def next_due(self) -> datetime | None:
        reminder = self._reminder.next_due
        is_ahead = reminder and reminder > self._world.clock()
        return earliest(self._digest.next_due, reminder if is_ahead else None)

    def standing(self) -> Standing:
        return Standing(
            cluster=self._world.cluster,
            account=self._incidents.account,
            incidents=[each.incident for each in self._incidents.open],
            paused=self._world.control.paused,
            has_recipients=self._outbox.has_recipients,
        )

    def period(self, since: datetime, until: datetime) -> Period:
        parts = (self._incidents.record, self.cards, self.hours, self.market, self.activity.latest)
        return period_of(*parts, since, until)

    def note_gap(self, now: datetime, *, was_frozen: bool, is_leader: bool) -> None:
        """Nothing was observed since the last record. A standby cannot tell what the leader saw."""
        self.hours.skip()
        latest = self.hours.latest
        self._incidents.note_gap(latest.at if latest else now)
        if latest and (is_leader or was_frozen):
            gap = Gap(
                since=latest.at, until=now, cause="stopped" if latest.has_stopped else "crashed"
            )
            self.activity.note_gap(replace(gap, cause="frozen") if was_frozen else gap)

    def note_findings(self, changed: Iterable[Tracked], cluster: Cluster) -> None:
        for tracked in changed:
            finding = tracked.finding
            node = cluster.nodes.get(finding.node or "")
            if node and tracked.opened_at and (pci := finding.impact.failed_card):
                self.cards.put_fault(tracked, pci, node)
        for rebooted in filter(None, map(cluster.nodes.get, self._world.control.reboots)):
            self.cards.note_evidence(rebooted)

    def update(self, cluster: Cluster, now: datetime, *, has_changed: bool) -> None:
        """`has_changed` is about the incidents and the GPU account."""
        known, circumstances = cluster.knows("kubernetes"), (cluster.sources, self._world.control)
        has_changed |= circumstances != self._circumstances
        self._circumstances = circumstances
        if has_changed:
            self.gpus = self._incidents.account.total if known else None
            self._by_incident = self._with_codes() if known else None
        self.hours.note(self._by_incident, cluster, now, has_recipients=self._outbox.has_recipients)
        self.market.note(cluster, now)
        self._digest.send_if_due(now)
        if has_changed or (self._reminder.next_due and self._reminder.next_due <= now):
            self._reminder.send_if_due(self.standing(), now)

    def drop_old(self, now: datetime) -> None:
        if not self._expire_at or now >= self._expire_at:
            self._expire_at = now + STORED_EVERY
            for kept in (self._incidents.record, self.cards, self.hours, self.market):
                kept.forget_old(now)

    def _with_codes(self) -> Gpus:
        """Returns the account, with each node's loss under the code of its incident."""
        account, codes, lost = self._incidents.account, self._incidents.node_codes, Counter[str]()
        for name, gpus in account.by_node.items():
            for cause, count in gpus.unavailable.items():
                is_the_nodes = OBSTACLES[cause].charged_to == NODE
                lost[codes.get(name, cause) if is_the_nodes else cause] += int(count)
        return replace(account.total, unavailable=dict(lost))
