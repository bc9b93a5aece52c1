"""The next step for one node: set, amend or lift our cordon or taint, or leave it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from akash_ext.actions.budgets import Slot
from akash_ext.actions.cordon.node_watch import Opening
from akash_ext.actions.cordon.patch import HoldChange
from akash_ext.actions.cordon.rules import Caps, hold_on
from akash_ext.api.facts import Hold, Node
from akash_ext.api.findings import Cordon

_UNASKED = "no open finding asks for it any more"


@dataclass(frozen=True, kw_only=True)
class Situation:
    """One node, and what speaks for and against closing it."""

    node: Node
    ids: tuple[str, ...]
    """The open findings that ask."""
    asks: list[Cordon]
    is_known: bool
    """What is asked, or that nothing is, was judged on known facts."""
    opening: Opening | None
    is_awaited: bool
    """A pod that has no place would fit it."""
    unnoted: bool
    """Our record has yet to say that a person has overruled it."""
    erased: Hold | None
    """A record of ours that someone else has taken off the node."""

    @property
    def tenants(self) -> tuple[str, ...]:
        return tuple(sorted({tenant for ask in self.asks for tenant in ask.tenants}))


@dataclass(frozen=True)
class Plan:
    change: HoldChange | None = None
    forbidden: HoldChange | None = None
    """What was asked for and may not be done."""
    why: str = ""
    escalation: str | None = None


def plan(seen: Situation, caps: Caps, now: datetime) -> Plan:
    node, hold = seen.node, seen.node.hold
    if hold is None:
        return _when_open(seen, caps, now)
    if not seen.asks and seen.is_known:
        return Plan(HoldChange("lift", hold, _UNASKED, for_a_pod=seen.is_awaited))
    if not node.held:
        return _when_overruled(seen, hold)
    if opening := seen.opening:
        escalation = None if opening.is_trial else f"the {hold.kind} cannot stay: {opening.reason}"
        lift = HoldChange("lift", hold, opening.reason, for_a_pod=seen.is_awaited)
        return Plan(lift, escalation=escalation)
    if hold.kind == "taint" and seen.is_known:
        if not node.unschedulable and not caps.forbid(node, seen.asks):
            return Plan(_cordon(seen, caps, now))
        if not any(ask.or_taint for ask in seen.asks):
            return Plan(HoldChange("lift", hold, _UNASKED))
    return Plan(_amendment(seen, hold))


def _when_open(seen: Situation, caps: Caps, now: datetime) -> Plan:
    node = seen.node
    if orphan := hold_on(node, now):
        return Plan(HoldChange("lift", orphan, orphan.reason, for_a_pod=seen.is_awaited))
    # A person's cordon does the work already, and must not become ours to lift.
    if node.unschedulable or not seen.asks or not seen.is_known:
        return Plan()
    if seen.erased and not set(seen.erased.findings).isdisjoint(seen.ids):
        # Back on the node, the person's decision outlasts a restart.
        return Plan(HoldChange("amend", replace(seen.erased, in_force=False), seen.erased.reason))
    if seen.opening and seen.opening.is_trial:
        return Plan()
    cordon = _cordon(seen, caps, now)
    if seen.opening:
        return Plan(None, cordon, seen.opening.reason, f"it is not cordoned: {seen.opening.reason}")
    if not (cap := caps.forbid(node, seen.asks)):
        return Plan(cordon)
    hold = _new_hold(seen, "taint", now)
    taint = HoldChange("set", hold, hold.reason) if any(a.or_taint for a in seen.asks) else None
    return Plan(taint, cordon, cap, f"it is not cordoned: {cap}")


def _when_overruled(seen: Situation, hold: Hold) -> Plan:
    if seen.unnoted:
        # Kubernetes forgets in time who set a field, so a later cordon could pass for ours.
        return Plan(HoldChange("amend", hold, f"a person lifted our {hold.kind}"))
    if not seen.asks:
        return Plan()
    if set(hold.findings).isdisjoint(seen.ids):
        return Plan(HoldChange("lift", hold, "the fault that a person overruled is over"))
    # What joins an overruled finding, as a storm joins a lost card, is the same fault.
    again = HoldChange("set", hold, seen.asks[0].reason)
    return Plan(_amendment(seen, hold), again, f"a person lifted our {hold.kind}")


def _amendment(seen: Situation, hold: Hold) -> HoldChange | None:
    if set(hold.findings).issuperset(seen.ids) and set(hold.tenants).issuperset(seen.tenants):
        return None
    amended = replace(hold, findings=seen.ids, reason=seen.asks[0].reason, tenants=seen.tenants)
    return HoldChange("amend", amended, amended.reason)


def _cordon(seen: Situation, caps: Caps, now: datetime) -> HoldChange:
    slot = Slot(name=seen.node.name or "", limit=caps.limit, taken=caps.cordoned)
    hold = _new_hold(seen, "cordon", now)
    return HoldChange("set", hold, hold.reason, slot)


def _new_hold(seen: Situation, kind: Literal["cordon", "taint"], now: datetime) -> Hold:
    room = seen.node.room_when_open
    return Hold(
        kind=kind,
        reason=seen.asks[0].reason,
        since=now,
        findings=seen.ids,
        labels=seen.node.akash_labels,
        gpus=(room + seen.node.used).gpu if room is not None else 0,
        tenants=seen.tenants,
    )
