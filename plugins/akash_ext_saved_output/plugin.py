"""Findings from saved output: logged errors, missing GPUs and pods that are not ready.

On a live cluster the hooks return nothing.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from akash_ext import Cluster, Finding, Lease, LoggedError, Paste, Pod, Result, counted, hookimpl
from akash_ext_saved_output.meanings import CRASHES, DECLINES, MEANINGS, Meaning

_INTRODUCTIONS = {"kubernetes": "Kubernetes warns", "helm": "Helm gives the state"}

_LIST_GPUS_COMMAND = "kubectl describe nodes | grep -E '^Name:|nvidia.com/gpu'"

_STARTUP_GRACE = timedelta(minutes=5)
_STARTING_REASONS = (None, "ContainerCreating", "PodInitializing")


class SavedOutput(Struct, frozen=True, kw_only=True):
    @hookimpl
    def cluster_health(self, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if paste := cluster.paste:
            yield from _logged_errors(paste, cluster)
            yield from _declined_orders(cluster)
            yield from _withdrawn_cards(paste)
            yield from _cards_not_offered(cluster)
            yield from _short_services(paste)
            yield from _system_pods(paste, cluster, now)

    @hookimpl
    def pod_status(self, lease: Lease, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if cluster.paste:
            yield from _unexplained_pods(lease, now)


def _logged_errors(paste: Paste, cluster: Cluster) -> Iterator[Finding]:
    """Yields one finding for each kind of error, quoting its last line."""
    # The provider's broadcaster logs an order's error again, and the order has its own finding.
    orders = (*cluster.orders, *(cluster.bidding.unclosed if cluster.bidding else ()))
    order_errors = {order.detail for order in orders}
    groups: dict[tuple[str, bool, Meaning], list[LoggedError]] = {}
    for error in paste.errors:
        if not _is_withdrawal(error) and error.text.partition(": ")[2] not in order_errors:
            groups.setdefault((error.program, error.fatal, _meaning(error)), []).append(error)
    for number, ((_, fatal, meaning), errors) in enumerate(groups.items()):
        yield (_crash if fatal else _error)(errors, meaning, f"{number:04}")


def _declined_orders(cluster: Cluster) -> Iterator[Finding]:
    """Explains orders declined for reasons that look like a fault but are not."""
    bidding = cluster.bidding
    for reason, meaning in DECLINES.items():
        if bidding and not bidding.bid and (count := bidding.declined.get(reason)):
            yield Finding(
                code="logged-error",
                severity=meaning.severity,
                key=reason,
                message=f"The provider declined {counted(count, 'order')} "
                f"({bidding.latest[reason].detail or reason}). {meaning.text}",
                advice=meaning.advice,
                details={"program": "provider", "count": count},
                sources=(),
            )


def _meaning(error: LoggedError) -> Meaning:
    meanings = CRASHES if error.fatal else MEANINGS[error.program]
    return next(meaning for meaning in meanings if re.search(meaning.pattern, error.text))


def _crash(errors: list[LoggedError], meaning: Meaning, key: str) -> Finding:
    return Finding(
        code="program-crashed",
        severity=meaning.severity,
        key=key,
        message=f"The {errors[-1].program} crashed{_quoted(errors)} {meaning.text}".strip(),
        advice=meaning.advice,
        details=_details(errors),
        sources=(),
    )


def _error(errors: list[LoggedError], meaning: Meaning, key: str) -> Finding:
    last = errors[-1]
    introduction = _INTRODUCTIONS.get(last.program, f"The {last.program} logs")
    return Finding(
        code="logged-error",
        severity=meaning.severity,
        key=key,
        message=f"{introduction}{_quoted(errors)} {meaning.text}",
        advice=meaning.advice.replace("SUBJECT", last.subject or "NAME"),
        details=_details(errors),
        sources=(),
    )


def _quoted(errors: list[LoggedError]) -> str:
    last, count = errors[-1], sum(error.count for error in errors)
    about = f" for {last.subject}" if last.subject else ""
    return f'{about}: "{last.text}"' + (f" (the last of {count:,})." if count > 1 else ".")


def _details(errors: list[LoggedError]) -> dict[str, object]:
    return {
        "program": errors[-1].program,
        "count": sum(error.count for error in errors),
        "errors": [error.text for error in errors],
    }


def _is_withdrawal(error: LoggedError) -> bool:
    return error.program == "device plugin" and "unhealthy" in error.text


def _withdrawn_cards(paste: Paste) -> Iterator[Finding]:
    xids: dict[str | None, set[str]] = {}
    for error in filter(_is_withdrawal, paste.errors):
        xids.setdefault(error.subject, set()).update(re.findall(r"Xid=(\d+)", error.text))
    for card, codes in xids.items():
        after = f" after Xid {', '.join(sorted(codes))}" if codes else ""
        yield Finding(
            code="gpus-withdrawn",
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
            "plugin's log. If so, the inventory operator counted too early: kubectl -n "
            f"{cluster.provider_namespace} rollout restart deployment/{cluster.inventory_name}"
        )
    yield Finding(
        code="gpus-not-allocatable",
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
            yield Finding(
                code="service-short",
                severity="warning",
                key=service,
                message=f"The service {service} has {available} of {wanted} replicas available. "
                "The input does not show why.",
                advice="As the tenant, check the output of provider-services lease-events; "
                "as the provider, run akash-ext lease DSEQ.",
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
    reported = {pod.uid for pod in (cluster.provider_pod, cluster.inventory_operator) if pod}
    stuck = (pod for pod in paste.system_pods if pod.uid not in reported and _is_stuck(pod, now))
    for key, pod in {f"{p.namespace}/{p.controller_name or p.name}": p for p in stuck}.items():
        yield _not_ready(pod, key, None)


def _is_stuck(pod: Pod, now: datetime) -> bool:
    is_young = pod.created_at is not None and now < pod.created_at + _STARTUP_GRACE
    is_starting = is_young and not pod.message and pod.reason in _STARTING_REASONS
    return not (pod.ready or pod.deleting or pod.phase == "Succeeded" or is_starting)


def _not_ready(pod: Pod, key: str, lease: str | None) -> Finding:
    state = pod.waiting_reason or pod.reason or pod.phase
    exit = pod.last_exit
    ended = f" It last ended with exit code {exit.exit_code}." if exit and exit.exit_code else ""
    reason_text = (
        f' Kubernetes says: "{pod.message}"' if pod.message else " The input does not show why."
    )
    command = f"logs {pod.name} --previous" if exit else f"describe pod {pod.name}"
    return Finding(
        code="pod-not-ready",
        severity="warning",
        namespace=lease,
        key=key,
        message=f"The pod {pod.name} is not ready ({state}).{ended}{reason_text}",
        advice=f"Check the output of: kubectl -n {pod.namespace} {command}",
        details={"pod": pod.name, "node": pod.node, "state": state},
    )
