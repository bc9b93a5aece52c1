"""The next step for one node: set, amend or lift our cordon or taint, or leave it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from akash_ext.actions.budgets import Slot
from akash_ext.actions.cordon.patch import HoldChange
from akash_ext.actions.cordon.rules import cordon_limit, cordoned_by_us, hold_on, over_the_cap
from akash_ext.facts import Cluster, Hold, Node, Pod
from akash_ext.findings import Cordon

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
    stranded: Pod | None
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


def plan(seen: Situation, cluster: Cluster, share: float, now: datetime) -> Plan:
    node, hold = seen.node, seen.node.hold
    if hold is None:
        return _when_open(seen, cluster, share, now)
    if not seen.asks and seen.is_known:
        return Plan(HoldChange("lift", hold, _UNASKED))
    if not node.held:
        return _when_overruled(seen, hold)
    if seen.stranded:
        reason = _no_other_place(seen.stranded)
        escalation = f"the {hold.kind} cannot stay: {reason}"
        return Plan(HoldChange("lift", hold, reason), escalation=escalation)
    if hold.kind == "taint" and seen.is_known:
        if not node.unschedulable and not over_the_cap(node, seen.asks, cluster, share):
            return Plan(_cordon(seen, cluster, share, now))
        if not any(ask.or_taint for ask in seen.asks):
            return Plan(HoldChange("lift", hold, _UNASKED))
    return Plan(_amendment(seen, hold))


def _when_open(seen: Situation, cluster: Cluster, share: float, now: datetime) -> Plan:
    node = seen.node
    if orphan := hold_on(node, now):
        return Plan(HoldChange("lift", orphan, orphan.reason))
    # A person's cordon does the work already, and must not become ours to lift.
    if node.unschedulable or not seen.asks or not seen.is_known:
        return Plan()
    if seen.erased and not set(seen.erased.findings).isdisjoint(seen.ids):
        # Back on the node, the person's decision outlasts a restart.
        return Plan(HoldChange("amend", replace(seen.erased, in_force=False), seen.erased.reason))
    cordon = _cordon(seen, cluster, share, now)
    if seen.stranded:
        why = _no_other_place(seen.stranded)
        return Plan(None, cordon, why, f"it is not cordoned: {why}")
    if not (cap := over_the_cap(node, seen.asks, cluster, share)):
        return Plan(cordon)
    hold = _new_hold(seen, "taint", now)
    taint = HoldChange("set", hold, hold.reason) if any(a.or_taint for a in seen.asks) else None
    return Plan(taint, cordon, cap, f"it is not cordoned: {cap}")


def _when_overruled(seen: Situation, hold: Hold) -> Plan:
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


def _cordon(seen: Situation, cluster: Cluster, share: float, now: datetime) -> HoldChange:
    taken = frozenset(held.name or "" for held in cordoned_by_us(cluster))
    slot = Slot(name=seen.node.name or "", limit=cordon_limit(cluster, share), taken=taken)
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


def _no_other_place(pod: Pod) -> str:
    return f"the pod {pod.namespace}/{pod.name} fits nowhere else"
