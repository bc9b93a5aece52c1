"""Findings from saved output: logged errors, missing GPUs and pods that are not ready.

On a live cluster the hooks return nothing.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from akash_ext import (
    Cluster,
    Finding,
    Impact,
    Lease,
    Paste,
    Pod,
    Result,
    counted,
    hookimpl,
    restart_inventory_command,
)
from akash_ext_saved_output.errors import is_withdrawal, logged_errors

_LIST_GPUS_COMMAND = "kubectl describe nodes | grep -E '^Name:|nvidia.com/gpu'"

_STARTUP_GRACE = timedelta(minutes=5)
_MANY_RESTARTS = 5
_STARTING_REASONS = (None, "ContainerCreating", "PodInitializing")


class SavedOutput(Struct, frozen=True, kw_only=True):
    @hookimpl
    def cluster_health(self, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if paste := cluster.paste:
            pods = list(_system_pods(paste, cluster, now))
            operator = cluster.inventory_operator
            yield from pods
            has_cause = bool(pods or (operator and not operator.ready))
            yield from logged_errors(paste, cluster, has_cause)
            yield from _withdrawn_cards(paste)
            yield from _cards_not_offered(cluster)
            yield from _short_services(paste)

    @hookimpl
    def pod_status(self, lease: Lease, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if cluster.paste:
            yield from _unexplained_pods(lease, now)


def _withdrawn_cards(paste: Paste) -> Iterator[Finding]:
    xids: dict[str | None, set[str]] = {}
    for error in filter(is_withdrawal, paste.errors):
        xids.setdefault(error.subject, set()).update(re.findall(r"Xid=(\d+)", error.text))
    for card, codes in xids.items():
        after = f" after Xid {', '.join(sorted(codes))}" if codes else ""
        yield Finding(
            code="gpus-withdrawn",
            title="The device plugin has withdrawn GPUs",
            severity="warning",
            key=card,
            message=f"The device plugin has marked {card or 'its cards'} unhealthy{after}. "
            "It offers such a card again only when it is restarted.",
            advice="See on the node whether the card is broken: dmesg | akash-ext check -. "
            "If it is healthy, restart the device plugin's pod.",
            details={"uuid": card, "xids": sorted(codes)},
            sources=(),
        )


def _cards_not_offered(cluster: Cluster) -> Iterator[Finding]:
    """Reports cards that `nvidia-smi` shows but the cluster does not offer.

    `nvidia-smi` does not name its node, so it is compared with the node that has the most GPUs.
    """
    unnamed = cluster.nodes.get("")
    # A kernel log names cards too, but those may since have gone.
    seen = unnamed.agent.cards if unnamed and unnamed.agent and unnamed.agent.probe == "ok" else ()
    # Everything listed without an address is merged into one card, which may duplicate another.
    cards = sum(bool(card.pci) for card in seen) or len(seen)
    if not cards or any(finding.impact.gpus_missing for finding in cluster.findings):
        return
    offered = cluster.status.nodes if cluster.status else ()
    inventory = cluster.inventory.nodes if cluster.inventory else ()
    sides = {
        "Kubernetes has": [
            n.allocatable.gpu for n in cluster.nodes.values() if n.allocatable is not None
        ],
        "the provider offers": [n.allocatable.gpu for n in offered if n.allocatable is not None],
        "the inventory operator counts": [n.allocatable.gpu for n in inventory],
    }
    short = (
        (side, max(counts)) for side, counts in sides.items() if counts and max(counts) < cards
    )
    side, most = next(short, (None, 0))
    if not side:
        return
    advice = "Read the device plugin's log, and check that containerd has the nvidia runtime."
    if side != "Kubernetes has":
        advice = (
            f"See whether Kubernetes has them: {_LIST_GPUS_COMMAND}. If not, read the device "
            "plugin's log. If so, the inventory operator counted too early: "
            f"{restart_inventory_command(cluster)}"
        )
    yield Finding(
        code="gpus-not-allocatable",
        title="GPUs are installed, but not allocatable",
        severity="warning",
        message=f"nvidia-smi shows {counted(cards, 'GPU')}, but {side} "
        f"{f'at most {most}' if most else 'none'} on any node in this input.",
        advice=advice,
        details={"cause": "unknown", "expected": cards, "allocatable": most},
        sources=(),
    )


def _short_services(paste: Paste) -> Iterator[Finding]:
    for service, (available, wanted) in paste.replicas.items():
        if available < wanted:
            dseq = service.partition(" of lease ")[2]
            yield Finding(
                code="service-short",
                title="A service is short of replicas",
                severity="warning",
                key=service,
                message=f"The service {service} has {available} of {wanted} replicas available. "
                "The input does not show why.",
                advice=f"See why: akash-ext lease {dseq}"
                if dseq
                else "As the tenant, read the lease's Events. As the provider: akash-ext check",
                details={"service": service, "available": available, "wanted": wanted},
                sources=(),
            )


def _unexplained_pods(lease: Lease, now: datetime) -> Iterator[Finding]:
    """Reports stuck pods with no exit, reason or message, which pod-status cannot diagnose."""
    unexplained = (
        p for p in lease.pods if not (p.exits or p.message) and p.reason in _STARTING_REASONS
    )
    for service, pod in {pod.service: pod for pod in unexplained if _is_stuck(pod, now)}.items():
        yield _not_ready(pod, service, lease.namespace)


def _system_pods(paste: Paste, cluster: Cluster, now: datetime) -> Iterator[Finding]:
    own = {pod.uid for pod in (cluster.provider_pod, cluster.inventory_operator) if pod}
    findings: dict[str, Finding] = {}
    for pod in paste.system_pods:
        key = f"{pod.namespace}/{pod.controller_name or pod.name}"
        if pod.uid not in own and _is_stuck(pod, now):
            is_awaited = pod is paste.awaited_by(cluster.provider_pod)
            findings[key] = _not_ready(pod, key, None, blocks_bids=is_awaited)
        elif _keeps_restarting(pod, now) and not (pod.uid in own and pod.exits[-1].failed_probe):
            findings[key] = Finding(
                code="pod-restarting",
                title="A system pod keeps restarting",
                severity="warning",
                key=key,
                message=f"The pod {pod.name} has restarted {pod.restart_count:,} times, "
                "the last time within the hour.",
                advice=f"See why: {pod.crash_log_command}",
                details={"pod": pod.name, "node": pod.node, "restarts": pod.restart_count},
            )
    yield from findings.values()


def _keeps_restarting(pod: Pod, now: datetime) -> bool:
    is_recent = pod.running_since and now - pod.running_since < timedelta(hours=1)
    return bool(is_recent and pod.ready and pod.exits) and pod.restart_count >= _MANY_RESTARTS


def _is_stuck(pod: Pod, now: datetime) -> bool:
    is_young = pod.created_at is not None and now < pod.created_at + _STARTUP_GRACE
    is_starting = is_young and not pod.message and pod.reason in _STARTING_REASONS
    return not (pod.ready or pod.deleting or pod.phase == "Succeeded" or is_starting)


def _not_ready(pod: Pod, key: str, lease: str | None, blocks_bids: bool = False) -> Finding:
    state = pod.waiting_reason or pod.reason or pod.phase
    exit = pod.last_exit
    ended = f" It last ended with exit code {exit.exit_code}." if exit and exit.exit_code else ""
    said = pod.runtime_error or pod.message
    reason_text = f' Kubernetes says: "{said}"' if said else " The input does not show why."
    return Finding(
        code="pod-not-ready",
        title="A pod is not ready",
        severity="critical" if blocks_bids else "warning",
        impact=Impact(blocks_bids=blocks_bids),
        namespace=lease,
        key=key,
        message=f"The pod {pod.name} is not ready ({state}).{ended}{reason_text}",
        advice=f"Check the output of: {pod.describe_command if said else pod.crash_log_command}",
        details={"pod": pod.name, "node": pod.node, "state": state},
    )
