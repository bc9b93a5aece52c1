"""Plans the next step for one node: set, amend or remove our cordon or taint, or do nothing."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.actions.budgets import Slot
from akash_ext.actions.cordon.node_watch import Uncordon
from akash_ext.actions.cordon.patch import HoldChange
from akash_ext.actions.cordon.rules import Caps, hold_on, new_hold
from akash_ext.api.facts import Hold, Node
from akash_ext.api.findings import Cordon

_UNASKED = "no open finding asks for it any more"


class Situation(Struct, frozen=True, kw_only=True):
    """One node, with the reasons for and against cordoning it."""

    node: Node
    ids: tuple[str, ...]
    """The ids of the open findings that request a cordon."""
    asks: list[Cordon]
    is_known: bool
    """The requests, or their absence, were evaluated on known facts."""
    uncordon: Uncordon | None
    is_awaited: bool
    """An unschedulable pod would fit the node."""
    unnoted: bool
    """Our annotation does not say yet that a person has removed the cordon."""
    erased: Hold | None
    """Our annotation, if someone else has deleted it from the node."""

    @property
    def tenants(self) -> tuple[str, ...]:
        return tuple(sorted({tenant for ask in self.asks for tenant in ask.tenants}))


class Plan(Struct, frozen=True):
    change: HoldChange | None = None
    forbidden: HoldChange | None = None
    """A requested change that a safety rule forbids."""
    why: str = ""
    escalation: str | None = None


def plan(seen: Situation, caps: Caps, now: datetime) -> Plan:
    node, hold = seen.node, seen.node.hold
    if hold is None:
        return _when_uncordoned(seen, caps, now)
    if hold.owner_unknown or (node.held and hold.until and now < hold.until):
        return Plan()
    if not seen.asks and seen.is_known:
        reason = "the maintenance is over" if hold.until else _UNASKED
        return Plan(HoldChange("remove", hold, reason, for_a_pod=seen.is_awaited))
    if not node.held:
        return _when_overruled(seen, hold)
    if uncordon := seen.uncordon:
        escalation = None if uncordon.is_test else f"the {hold.kind} cannot stay: {uncordon.reason}"
        removal = HoldChange("remove", hold, uncordon.reason, for_a_pod=seen.is_awaited)
        return Plan(removal, escalation=escalation)
    if hold.until:
        return _after_maintenance(seen, hold, caps, now) if seen.is_known else Plan()
    if hold.kind == "taint" and seen.is_known:
        if not node.unschedulable and not caps.forbid(node, seen.asks):
            return Plan(_cordon(seen, caps, now))
        if not any(ask.or_taint for ask in seen.asks):
            return Plan(HoldChange("remove", hold, _UNASKED))
    return Plan(_amendment(seen, hold))


def _when_uncordoned(seen: Situation, caps: Caps, now: datetime) -> Plan:
    node = seen.node
    if orphan := hold_on(node, now):
        return Plan(HoldChange("remove", orphan, orphan.reason, for_a_pod=seen.is_awaited))
    # A person's cordon already keeps pods away, and we must never remove it.
    if node.unschedulable or not seen.asks or not seen.is_known:
        return Plan()
    if seen.erased and not set(seen.erased.findings).isdisjoint(seen.ids):
        # Write the annotation back, so that the person's decision survives our restart.
        return Plan(HoldChange("amend", replace(seen.erased, in_force=False), seen.erased.reason))
    if seen.uncordon and seen.uncordon.is_test:
        return Plan()
    cordon = _cordon(seen, caps, now)
    if seen.uncordon:
        why = seen.uncordon.reason
        return Plan(None, cordon, why, f"it is not cordoned: {why}")
    if not (cap := caps.forbid(node, seen.asks)):
        return Plan(cordon)
    hold = _new_hold(seen, "taint", now)
    taint = HoldChange("set", hold, hold.reason) if any(a.or_taint for a in seen.asks) else None
    return Plan(taint, cordon, cap, f"it is not cordoned: {cap}")


def _after_maintenance(seen: Situation, hold: Hold, caps: Caps, now: datetime) -> Plan:
    """The cordon stays for a fault only within the limits on a new one."""
    if cap := caps.forbid(seen.node, seen.asks):
        return Plan(HoldChange("remove", hold, f"the maintenance is over, and {cap}"))
    return Plan(_cordon(seen, caps, now))


def _when_overruled(seen: Situation, hold: Hold) -> Plan:
    if seen.unnoted:
        # Kubernetes eventually forgets who set a field, so a later cordon could be mistaken for
        # ours.
        return Plan(HoldChange("amend", hold, f"a person removed our {hold.kind}"))
    if not seen.asks:
        return Plan()
    if set(hold.findings).isdisjoint(seen.ids):
        return Plan(HoldChange("remove", hold, "the fault that a person overruled is over"))
    # A new finding beside an overruled one, such as a pod storm after a lost card, counts as the
    # same fault.
    again = HoldChange("set", hold, seen.asks[0].reason)
    return Plan(_amendment(seen, hold), again, f"a person removed our {hold.kind}")


def _amendment(seen: Situation, hold: Hold) -> HoldChange | None:
    if set(hold.findings).issuperset(seen.ids) and set(hold.tenants).issuperset(seen.tenants):
        return None
    reason = seen.asks[0].reason
    amended = replace(hold, findings=seen.ids, reason=reason, tenants=seen.tenants)
    return HoldChange("amend", amended, amended.reason)


def _cordon(seen: Situation, caps: Caps, now: datetime) -> HoldChange:
    slot = Slot(name=seen.node.name or "", limit=caps.limit, taken=caps.cordoned)
    hold = _new_hold(seen, "cordon", now)
    return HoldChange("set", hold, hold.reason, slot)


def _new_hold(seen: Situation, kind: Literal["cordon", "taint"], now: datetime) -> Hold:
    hold = new_hold(seen.node, kind, seen.asks[0].reason, now)
    return replace(hold, findings=seen.ids, tenants=seen.tenants)
