"""The next step for one node: set, amend or lift our cordon or taint, or leave it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from akash_ext.actions.cordon_rules import (
    akash_labels,
    cordon_limit,
    cordoned_by_us,
    expected_gpus,
    over_the_cap,
)
from akash_ext.actions.jobs import HoldChange, Job
from akash_ext.contract.cluster import Cluster
from akash_ext.contract.requests import Cordon
from akash_ext.facts.nodes import Hold, Node
from akash_ext.facts.pods import Pod
from akash_ext.labels import HOLD
from akash_ext.state.budgets import Slot

_UNASKED = "no open finding asks for it any more"


@dataclass(frozen=True, kw_only=True)
class Case:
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
    job: Job | None = None
    forbidden: Job | None = None
    """What was asked for and may not be done."""
    why: str = ""
    escalation: str | None = None


def plan(case: Case, cluster: Cluster, share: float, now: datetime) -> Plan:
    node, hold = case.node, case.node.hold
    if hold is None:
        return _when_open(case, cluster, share, now)
    if not case.asks and case.is_known:
        return Plan(_job(node, "lift", hold, _UNASKED))
    if not node.held:
        return _when_overruled(case, hold)
    if case.stranded:
        reason = _no_other_place(case.stranded)
        escalation = f"the {hold.kind} cannot stay: {reason}"
        return Plan(_job(node, "lift", hold, reason), escalation=escalation)
    if hold.kind == "taint" and case.is_known:
        if not node.unschedulable and not over_the_cap(node, case.asks, cluster, share):
            return Plan(_cordon(case, cluster, share, now))
        if not any(ask.or_taint for ask in case.asks):
            return Plan(_job(node, "lift", hold, _UNASKED))
    return Plan(_amendment(case, hold))


def _when_open(case: Case, cluster: Cluster, share: float, now: datetime) -> Plan:
    node = case.node
    if HOLD in node.taints:
        orphan = Hold(kind="taint", reason="", since=now)
        return Plan(_job(node, "lift", orphan, "its record is gone"))
    # A person's cordon does the work already, and must not become ours to lift.
    if node.unschedulable or not case.asks or not case.is_known:
        return Plan()
    if case.erased and not set(case.erased.findings).isdisjoint(case.ids):
        # Back on the node, the person's decision outlasts a restart.
        return Plan(_job(node, "amend", replace(case.erased, in_force=False), case.erased.reason))
    cordon = _cordon(case, cluster, share, now)
    if case.stranded:
        why = _no_other_place(case.stranded)
        return Plan(None, cordon, why, f"it is not cordoned: {why}")
    if not (cap := over_the_cap(node, case.asks, cluster, share)):
        return Plan(cordon)
    hold = _new_hold(case, "taint", now)
    taint = _job(node, "set", hold, hold.reason) if any(a.or_taint for a in case.asks) else None
    return Plan(taint, cordon, cap, f"it is not cordoned: {cap}")


def _when_overruled(case: Case, hold: Hold) -> Plan:
    if not case.asks:
        return Plan()
    if set(hold.findings).isdisjoint(case.ids):
        return Plan(_job(case.node, "lift", hold, "the fault that a person overruled is over"))
    # What joins an overruled finding, as a storm joins a lost card, is the same fault.
    again = _job(case.node, "set", hold, case.asks[0].reason)
    return Plan(_amendment(case, hold), again, f"a person lifted our {hold.kind}")


def _amendment(case: Case, hold: Hold) -> Job | None:
    if set(hold.findings).issuperset(case.ids) and set(hold.tenants).issuperset(case.tenants):
        return None
    amended = replace(hold, findings=case.ids, reason=case.asks[0].reason, tenants=case.tenants)
    return _job(case.node, "amend", amended, amended.reason)


def _cordon(case: Case, cluster: Cluster, share: float, now: datetime) -> Job:
    taken = frozenset(held.name or "" for held in cordoned_by_us(cluster))
    slot = Slot(name=case.node.name or "", limit=cordon_limit(cluster, share), taken=taken)
    hold = _new_hold(case, "cordon", now)
    return _job(case.node, "set", hold, hold.reason, slot)


def _new_hold(case: Case, kind: Literal["cordon", "taint"], now: datetime) -> Hold:
    return Hold(
        kind=kind,
        reason=case.asks[0].reason,
        since=now,
        findings=case.ids,
        labels=akash_labels(case.node),
        gpus=expected_gpus(case.node),
        tenants=case.tenants,
    )


def _no_other_place(pod: Pod) -> str:
    return f"the pod {pod.namespace}/{pod.name} fits nowhere else"


def _job(
    node: Node,
    step: Literal["set", "amend", "lift"],
    hold: Hold,
    reason: str,
    slot: Slot | None = None,
) -> Job:
    change = HoldChange(step=step, hold=hold, slot=slot)
    return Job(request=Cordon(reason=reason), plugin="", node=node, change=change)
