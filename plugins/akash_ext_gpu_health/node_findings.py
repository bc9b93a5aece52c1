"""Findings about the node as a whole that can close it: a storm, and worn-out hardware."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import (
    Cluster,
    Finding,
    Impact,
    Result,
    Wake,
    counted,
    format_time,
    listed,
    sentences,
)
from akash_ext_gpu_health.device_findings import BUG_REPORT
from akash_ext_gpu_health.memory import Replacement, Storm
from akash_ext_gpu_health.node_state import NodeState
from akash_ext_gpu_health.storms import FORGOTTEN_AFTER
from akash_ext_gpu_health.tenants import PROVIDER_FAULT
from akash_ext_gpu_health.wording import within

_OFF_SALE_FOR = timedelta(minutes=2)


def node_findings(state: NodeState) -> Iterator[Result]:
    if storm := state.record.boot.storm:
        yield from _storm(state, storm)
    holding = _keeps_cordon(state)
    for device, replacement in state.record.verdicts.items():
        yield _replacement(state, device, replacement, holding)


def _storm(state: NodeState, storm: Storm) -> Iterator[Result]:
    message = f"{state.node.name} rejects new GPU pods because the query of its GPUs fails"
    # A tenant that can provoke a fault must not get past its cap by way of the storm.
    owners = {owner for episode in state.record.boot.episodes.values() for owner in episode.owners}
    on_a_card = any(device.is_grave for device in state.devices)
    common, seen_at = storm.common and not on_a_card, storm.seen_at or state.now
    # The bid screen must let an order through in the end, or nothing would ever try the node.
    unsellable = state.node.held or state.now < seen_at + _OFF_SALE_FOR
    turns = (seen_at + _OFF_SALE_FOR, seen_at + FORGOTTEN_AFTER)
    yield from (Wake(at) for at in turns if at > state.now)
    yield Finding(
        code="pod-storm",
        severity="info" if common else "critical",
        message=message,
        advice=sentences(
            "Look for Xid lines in the node's kernel log.",
            BUG_REPORT,
            f"It is over once a GPU pod starts there, after a reboot, or {state.clear_command}.",
            state.lease_advice,
        ),
        node=state.node.name,
        key=format_time(storm.since),
        details={
            "since": format_time(storm.since),
            "gpus_unsellable": unsellable,
            "common_cause": common,
            **state.lease_details,
        },
        impact=Impact(gpu_fault=True, only_symptom=True, since=storm.since),
        for_tenant=PROVIDER_FAULT,
        requests=state.containment(message, sorted(owners), storm=True),
    )


def common_cause(cluster: Cluster) -> Iterator[Finding]:
    """One finding for storms on many nodes, whose own findings are only `info`."""
    storms = (each for each in cluster.findings if each.code == "pod-storm")
    if nodes := sorted(each.node or "" for each in storms if each.details.get("common_cause")):
        yield Finding(
            code="storms-common-cause",
            severity="critical",
            message="Many nodes began to reject GPU pods at once, so the cause is likely no card "
            f"but something that they share. Not yet seen to work again: {listed(nodes)}.",
            advice="Look at what changed on all of them: the driver, the device plugin or its "
            "config, the container runtime, or a systemctl daemon-reload. Restarting the device "
            "plugin's pods often mends it. No reboot is needed for a node to be tried again.",
            details={"nodes": nodes},
        )


def _keeps_cordon(state: NodeState) -> bool:
    """Whether the last fault's cordon outlasts the reboot. Once given up, it is not set again."""
    node, boot = state.node, state.record.boot
    if not state.record.verdicts or state.settings.insist:
        return bool(state.record.verdicts)
    if state.is_broken:
        return False
    cordoned = node.held and node.unschedulable
    awaited = bool(state.cluster.pods_waiting_for(node))
    boot.released |= not cordoned or awaited or bool(state.homeless)
    return not boot.released


def _replacement(state: NodeState, device: str, replacement: Replacement, holding: bool) -> Finding:
    first, last = replacement.strikes[0], replacement.strikes[-1]
    subject = f"GPU {device} on {state.node.name}" if device else f"a GPU on {state.node.name}"
    faults = counted(len(replacement.strikes), "time")
    message = f"replace hardware: {subject} has failed {faults} {within(last.at - first.at)}"
    uuids = {fault.uuid for fault in replacement.strikes if fault.uuid}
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
            f"This ends when the card's UUID changes, or with {state.clear_command}.",
            _outlook(state, holding),
        ),
        node=state.node.name,
        key="@".join(filter(None, (device, format_time(last.at)))),
        details={
            "pci": device or None,
            "uuid": last.uuid,
            "faults": [format_time(fault.at) for fault in replacement.strikes],
            "gpus_unsellable": holding,
            **state.lease_details,
        },
        # Since the last reboot the card may have worked.
        impact=Impact(gpu_fault=False),
        requests=state.containment(message, list(replacement.owners)) if holding else (),
        escalate=True,
    )


def _outlook(state: NodeState, holding: bool) -> str:
    if holding:
        return ""
    if state.is_broken:
        return "After a reboot the node goes back on sale, unless all its leases fit elsewhere."
    return "Meanwhile the node stays on sale, so that no lease is lost."
