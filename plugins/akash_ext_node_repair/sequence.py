"""The steps of one repair: cordon, notify, order the reboot, verify, uncordon and wait."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from akash_ext import (
    Cluster,
    Cordon,
    Finding,
    Impact,
    Node,
    PublishEvent,
    RebootAttempt,
    RebootNode,
    RepairState,
    Request,
    format_duration,
    format_time,
    sentences,
)
from akash_ext_node_repair.gates import Survey, preconditions, safety_gates
from akash_ext_node_repair.repair import Repair
from akash_ext_node_repair.settings import Settings

_SOURCES = ("kubernetes", "agents", "state")
# The bus scan takes seconds, and a probe up to 30.
_TO_CONFIRM = timedelta(seconds=45)
_TO_CORDON = timedelta(minutes=1)
_TO_ORDER = timedelta(minutes=5)
# Uncordon this long after the boot, even without the agent's report: the leases' pods are waiting.
_TO_VERIFY = timedelta(minutes=1)
# The host is given a later deadline, so that this plugin reports a failure first, with its reason.
_MARGIN = timedelta(seconds=30)


class Sequence(Struct, frozen=True):
    """Advances `repair` in place. An empty list of findings means that the repair is over."""

    repair: Repair
    node: Node
    cluster: Cluster
    survey: Survey
    settings: Settings
    faults: list[Finding]
    """The node's open GPU faults, from any plugin."""
    now: datetime

    def advance(self, busy: list[str]) -> list[Finding]:
        repair, node = self.repair, self.node
        repair.clamp_times(self.now)
        if repair.order(node):
            repair.ordered_at = repair.ordered_at or self.now
        if repair.failure and node.cleared_at and node.cleared_at > repair.began_at:
            return []
        if repair.ordered_at:
            return self._after_order(repair.ordered_at)
        if node.boot_id != repair.boot_id:
            return []
        if repair.failure:
            return [self._failed()]
        return self._before_order(busy)

    def _before_order(self, busy: list[str]) -> list[Finding]:
        repair, now = self.repair, self.now
        notice = timedelta(seconds=self.settings.notice_seconds if self.node.lease_pods else 0)
        reboot_at = (repair.notified_at or now) + notice
        since = min([repair.began_at, *filter(None, (each.impact.since for each in self.faults))])
        gates = dict(
            safety_gates(
                self.node, self.cluster, self.survey, self.settings, since, max(now, reboot_at)
            )
        )
        refusing = dict(preconditions(self.node, self.cluster, busy))
        # A manual repair that a gate has blocked once stays blocked.
        refusing = (repair.refusing or refusing) if repair.requested_at else refusing | gates
        admitted_at = repair.admitted_at or now
        repair.admitted_at, cordon_by = None if refusing else admitted_at, admitted_at + _TO_CORDON
        repair.refusing = refusing | ({} if repair.requested_at else self._overdue_step(cordon_by))
        if repair.refusing:
            repair.notified_at = repair.asked_at = None
            return [self._blocked(repair.refusing)]
        repair.note_what_must_return(self.node, self.cluster, self.faults)
        if not (repair.requested_at or self._is_confirmed):
            return [self._running("the loss is being confirmed", repair.began_at + _TO_CONFIRM)]
        cordon = Cordon(reason="it is being repaired by a reboot", tenants=repair.tenants)
        if not (self._is_cordoned or repair.notified_at or now >= cordon_by):
            return [self._running("it is being cordoned", cordon_by, cordon, gates=gates)]
        repair.notified_at = repair.notified_at or now
        if now < reboot_at:
            step = f"its tenants have been warned of a reboot at {format_time(reboot_at)}"
            return [self._running(step, reboot_at, cordon, gates=gates), *self._notices()]
        return self._ask_for_reboot(cordon, gates)

    def _overdue_step(self, cordon_by: datetime) -> dict[str, str]:
        """Returns the gate of a step that gets some time: the confirmation, or the cordon."""
        repair = self.repair
        if not self._is_confirmed:
            if repair.notified_at or self.now >= repair.began_at + _TO_CONFIRM:
                return {"confirmation": "neither the PCI bus nor the driver confirms a lost card"}
        elif not self._is_cordoned and (repair.notified_at or self.now >= cordon_by):
            return {"cordon": "the node is not cordoned"}
        return {}

    def _ask_for_reboot(self, cordon: Cordon, gates: dict[str, str]) -> list[Finding]:
        repair = self.repair
        repair.asked_at, repair.was_asked = repair.asked_at or self.now, True
        if self.now >= (until := repair.asked_at + _TO_ORDER):
            ours = (a for a in reversed(self.cluster.actions) if isinstance(a.request, RebootNode))
            why = next((each.detail for each in ours if each.node == self.node.name), None)
            repair.failure = f"the reboot could not be ordered: {why or 'its time ran out'}"
            return [self._failed()]
        reboot = RebootNode(
            reason="a person asked for it" if repair.requested_at else f"GPU {repair.pci} is lost",
            boot_id=repair.boot_id,
            requested_at=repair.requested_at,
        )
        running = self._running("its reboot is being ordered", until, cordon, reboot, gates=gates)
        return [running, *self._notices()]

    def _after_order(self, ordered_at: datetime) -> list[Finding]:
        repair, node, now = self.repair, self.node, self.now
        if node.ready and node.boot_id != repair.boot_id:
            repair.booted_at = repair.booted_at or now
        if (outstanding := repair.outstanding(node, self.cluster, self.faults)) is None:
            return []
        deadline, missing = ordered_at + self.settings.deadline, repair.missing_cards(node)
        is_verifying = not repair.booted_at or now < repair.booted_at + _TO_VERIFY
        if not repair.booted_at and (error := self._attempt.error):
            repair.failure = error
        elif self._was_ignored(ordered_at):
            repair.failure = "the order expired, and the node's agent has not taken it up"
        elif not is_verifying and (missing or (missing == 0 and self.faults)):
            repair.failure = f"after the reboot, {outstanding}"
        elif now >= deadline:
            after = format_duration(self.settings.deadline)
            repair.failure = f"{after} after the reboot was ordered, {outstanding}"
        if repair.failure:
            return [self._failed()]
        cordon = Cordon(reason="it is being rebooted", tenants=repair.tenants, gpus_unusable=True)
        asks = [cordon] if is_verifying and missing is None else []
        step = f"its reboot was ordered, and {outstanding}"
        return [self._running(step, deadline, *asks), *self._notices()]

    def _was_ignored(self, ordered_at: datetime) -> bool:
        node, order = self.node, self.repair.order(self.node)
        if not order or node.reboot_attempt or not node.ready or node.boot_id != order.boot_id:
            return False
        return self.now >= ordered_at + (order.expires_at - order.at) + _TO_VERIFY

    @property
    def _is_confirmed(self) -> bool:
        lost = self.node.agent.lost_cards if self.node.agent else ()
        return any(fault.impact.pci in lost for fault in self.faults)

    @property
    def _is_cordoned(self) -> bool:
        return self.node.held and self.node.unschedulable

    @property
    def _attempt(self) -> RebootAttempt:
        """What the agent has done with this repair's order so far."""
        attempt = self.node.reboot_attempt if self.repair.order(self.node) else None
        return attempt or RebootAttempt(order="")

    def _impact(self, until: datetime | None = None, gates: dict[str, str] | None = None) -> Impact:
        state = RepairState(
            until=until and until + _MARGIN,
            gates=gates or {},
            requested_at=self.repair.requested_at,
        )
        return Impact(repair=state)

    def _running(
        self, step: str, until: datetime, *requests: Request, gates: dict[str, str] | None = None
    ) -> Finding:
        return Finding(
            code="repair-running",
            title="A node is being repaired by a reboot",
            severity="warning" if requests or self.repair.ordered_at else "info",
            message=f"{self.node.name} is being repaired: {step}.",
            advice="Nothing to do. To stop it before the reboot, run "
            f"`akash-ext maintenance {self.node.name} --for 1h`.",
            node=self.node.name,
            impact=self._impact(until, gates),
            sources=_SOURCES,
            requests=requests,
        )

    def _blocked(self, gates: dict[str, str]) -> Finding:
        name, reasons = self.node.name, [f"{why} (gate {gate})" for gate, why in gates.items()]
        would = ""
        if gates.keys() == {"allowed"}:
            would = "Otherwise akash-ext would warn its tenants, save the evidence and reboot it."
        return Finding(
            code="repair-blocked",
            title="A node is not rebooted",
            severity="warning" if self.repair.requested_at else "info",
            message=sentences(f"{name} is NOT rebooted: {'; '.join(reasons)}.", would),
            advice="To allow reboots, read docs/repair.md."
            if "allowed" in gates
            else f"To reboot it anyway, run `akash-ext repair {name}`.",
            node=name,
            details={"gates": list(gates)},
            impact=self._impact(gates=gates),
            sources=_SOURCES,
        )

    def _failed(self) -> Finding:
        name, evidence = self.node.name, self._attempt.evidence
        return Finding(
            code="repair-failed",
            title="A reboot has not repaired a node",
            severity="critical",
            message=sentences(
                f"The repair of {name} has failed: {self.repair.failure}. It is not tried again.",
                evidence and f"The evidence is in {evidence} on the node.",
            ),
            advice=f"Look at the console of {name}, and power-cycle it if it hangs or lacks a "
            f"card. The provider closes a lease that stays down {self.cluster.lease_deadline}. To "
            f"accept the node as it is, run `akash-ext clear-fault {name}`.",
            node=name,
            impact=self._impact(),
            sources=_SOURCES,
            escalate=True,
        )

    def _notices(self) -> Iterator[Finding]:
        notified_at = self.repair.notified_at or self.now
        reboot_at = format_time(notified_at + timedelta(seconds=self.settings.notice_seconds))
        note = (
            f"The provider will reboot the machine that runs your service at {reboot_at}, or soon "
            "after. Save your work: files outside persistent volumes will be lost. Your service "
            "starts again by itself."
        )
        for namespace, services in self.repair.services.items():
            if namespace not in self.cluster.leases:
                continue
            yield Finding(
                code="lease-on-rebooting-node",
                title="A lease is on a node that is being rebooted",
                severity="info",
                message=f"The lease {self.cluster.lease_name(namespace)} restarts with its node.",
                advice="See the node's own finding.",
                node=self.node.name,
                namespace=namespace,
                sources=_SOURCES,
                requests=tuple(
                    PublishEvent(
                        key=f"reboot/{self.node.name}/{service}",
                        reason="ProviderReboot",
                        note=note,
                        pod=pod,
                        service=service,
                        keep_current=True,
                        afterwards="The reboot that was announced is over, or was called off.",
                    )
                    for service, pod in services.items()
                ),
            )
