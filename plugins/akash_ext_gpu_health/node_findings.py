"""Findings about the node as a whole that can close it: a storm, and worn-out hardware."""

from collections.abc import Iterator

from akash_ext import Finding
from akash_ext_gpu_health.case import Case
from akash_ext_gpu_health.device_findings import BUG_REPORT
from akash_ext_gpu_health.fitting import waiting_for
from akash_ext_gpu_health.record import Storm, Verdict
from akash_ext_gpu_health.tenants import PROVIDER_FAULT
from akash_ext_gpu_health.wording import counted, moment, sentences

_STILL_ON_SALE = (
    "Until the node is cordoned the provider can sell its GPUs: it ignores taints, and from "
    "v0.6.7 it soon stops counting the rejected pods."
)


def node_findings(case: Case) -> Iterator[Finding]:
    if storm := case.record.boot.storm:
        yield _storm(case, storm)
    holding = _keeps_cordon(case)
    for device, verdict in case.record.verdicts.items():
        yield _replacement(case, device, verdict, holding)


def _storm(case: Case, storm: Storm) -> Finding:
    message = f"{case.node.name} rejects new GPU pods because the query of its GPUs fails"
    # A tenant that can provoke a fault must not get past its cap by way of the storm.
    owners = {owner for episode in case.record.boot.episodes.values() for owner in episode.owners}
    return Finding(
        code="pod-storm",
        severity="critical",
        message=message,
        advice=sentences(
            "" if case.node.unschedulable else _STILL_ON_SALE,
            "Look for Xid lines in the node's kernel log.",
            BUG_REPORT,
            f"The storm counts as over after a reboot, or {case.clear_command}.",
            case.lease_advice,
        ),
        node=case.node.name,
        key=moment(storm.since),
        details={"since": moment(storm.since), "gpus_unsellable": True, **case.lease_details},
        for_tenant=PROVIDER_FAULT,
        requests=case.containment(message, sorted(owners), or_taint=True),
    )


def _keeps_cordon(case: Case) -> bool:
    """Whether the last fault's cordon outlasts the reboot. Once given up, it is not set again."""
    node, boot = case.node, case.record.boot
    if not case.record.verdicts or case.settings.insist:
        return bool(case.record.verdicts)
    if case.is_broken:
        return False
    cordoned = node.held and node.unschedulable
    boot.released |= not cordoned or bool(case.homeless or waiting_for(node, case.cluster))
    return not boot.released


def _replacement(case: Case, device: str, verdict: Verdict, holding: bool) -> Finding:
    first, last = verdict.strikes[0], verdict.strikes[-1]
    subject = f"GPU {device} on {case.node.name}" if device else f"a GPU on {case.node.name}"
    faults = counted(len(verdict.strikes), "time")
    message = f"replace hardware: {subject} has failed {faults} since {moment(first.at)}"
    uuids = {strike.uuid for strike in verdict.strikes if strike.uuid}
    if len(uuids) > 1:
        part = "Different cards have failed in this slot: suspect its riser, power or the board."
    else:
        part = "Reboots do not cure it: replace the card, and check its riser and power cables."
    return Finding(
        code="replace-hardware",
        severity="critical",
        message=message,
        advice=sentences(
            part,
            f"This ends when the card's UUID changes, or with {case.clear_command}.",
            _outlook(case, holding),
        ),
        node=case.node.name,
        key="@".join(filter(None, (device, moment(last.at)))),
        details={
            "pci": device or None,
            "uuid": last.uuid,
            "faults": [moment(strike.at) for strike in verdict.strikes],
            "gpus_unsellable": holding,
            **case.lease_details,
        },
        requests=case.containment(message, list(verdict.owners)) if holding else (),
        escalate=True,
    )


def _outlook(case: Case, holding: bool) -> str:
    if holding:
        return "Until then akash-ext asks for the node to stay cordoned."
    if case.is_broken:
        return "A cordon outlasts the reboot only if all the node's leases fit elsewhere."
    return "Meanwhile akash-ext leaves the node open, so as to cost no lease."
