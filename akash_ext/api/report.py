"""What `check`, `lease`, `/findings` and the tenants' endpoint show, and their JSON."""

from collections import Counter
from collections.abc import Container, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from akash_ext.api.facts import Bidding, Cluster, Exit, Lease, Order, Pod, Source
from akash_ext.api.findings import SEVERITY_RANK, Diagnosis, Finding
from akash_ext.api.helpers import format_time

Row = dict[str, Any]
FORMAT = 1


def time_or_null(time: datetime | None) -> str | None:
    return format_time(time) if time else None


def worst_first(finding: Finding) -> tuple[int, bool, bool, str]:
    impact = finding.impact
    takes_gpus = impact.gpus_unsellable or impact.gpus_missing or impact.blocks_bids
    return -SEVERITY_RANK[finding.severity], not impact.lease_at_risk, not takes_gpus, finding.id


def source_row(source: Source) -> Row:
    return {"name": source.name, "state": source.state, "error": source.error}


def finding_row(finding: Finding) -> Row:
    return {
        "plugin": finding.plugin,
        "code": finding.code,
        "severity": finding.severity,
        "node": finding.node,
        "namespace": finding.namespace,
        "message": finding.message,
        "advice": finding.advice,
        "details": dict(finding.details),
        "actions": finding.actions,
    }


def pod_row(pod: Pod, now: datetime) -> Row:
    exit, since = pod.last_exit, pod.running_since
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "service": pod.service or None,
        "restart_count": pod.restart_count,
        "exit_code": exit.exit_code if exit else None,
        "reason": pod.reason,
        "oom": "yes" if pod.oom_kill else exit.oom if exit else "no",
        "started_at": time_or_null(exit.started_at if exit else None),
        "finished_at": time_or_null(exit.finished_at if exit else None),
        "running_seconds": max(0, int((now - since).total_seconds())) if since else None,
    }


def order_row(order: Order, now: datetime) -> Row:
    """A reservation that is still held is counted up to `now`. A log without dates gives null."""
    until = order.released_at or (now if order.held else order.ended_at)
    held = None
    if order.reserved_at and until:
        held = round(max(0.0, (until - order.reserved_at).total_seconds()), 1)
    why = {"reason": order.reason, "detail": order.detail}
    return {"id": order.id, "outcome": order.outcome, "held_seconds": held, **why}


def bidding_row(bidding: Bidding | None) -> Row | None:
    if bidding is None:
        return None
    declined = [{"reason": reason, "orders": count} for reason, count in bidding.declined.items()]
    return {"seen": bidding.seen, "bid": bidding.bid, "won": bidding.won, "declined": declined}


class Unread(Struct, frozen=True, kw_only=True):
    """A part of a saved file that no finding depends on. It never quotes the file."""

    file: str
    first_line: int | None = None
    last_line: int | None = None
    why: str


PROSE = "prose"
"""The `why` of text that is no program's output."""


class Report(Struct, frozen=True, kw_only=True):
    """The result of one pass."""

    now: datetime
    cluster: Cluster
    findings: tuple[Finding, ...]
    """The worst first."""
    pods: tuple[Pod, ...]
    """Every tenant pod."""
    read: tuple[str, ...] = ()
    """The kinds of output that saved files were found to hold."""
    unread: tuple[Unread, ...] = ()

    @property
    def exit_status(self) -> int:
        """As `akash-ext check`: 1 for a warning or worse, else 3 if a source is unknown, else 0."""
        if any(finding.severity != "info" for finding in self.findings):
            return 1
        return 3 if any(s.state == "unknown" for s in self.cluster.sources.values()) else 0

    def as_dict(self) -> dict[str, Any]:
        """What `akash-ext check --json` prints."""
        return {
            "format": FORMAT,
            "sources": [source_row(source) for source in self.cluster.sources.values()],
            "findings": [finding_row(finding) for finding in self.findings],
            "pods": [pod_row(pod, self.now) for pod in self.pods],
            "orders": [order_row(order, self.now) for order in self.cluster.orders],
            "bidding": bidding_row(self.cluster.bidding),
            "read": list(self.read),
            "unread": [asdict(each) for each in self.unread],
        }


class LeaseView(Struct, frozen=True):
    """A lease as the tenants' endpoint and `akash-ext lease` show it."""

    lease: Lease
    pod_diagnoses: Mapping[str, Diagnosis]

    def pods(self, now: datetime, services: Container[str] | None = None) -> list[Row]:
        restarts = self.service_restarts()
        # The history keeps what was known when the exit happened.
        recorded = {exit.id: exit for exit in self.lease.history}
        return [
            pod_row(replace(pod, exits=tuple(recorded.get(e.id, e) for e in pod.exits)), now)
            | {
                "service_restarts": restarts[pod.service],
                "diagnosis": _diagnosis_row(self.pod_diagnoses.get(pod.uid)),
            }
            for pod in self.lease.pods
            if services is None or pod.service in services
        ]

    def history(self, services: Container[str] | None = None) -> list[Row]:
        """Oldest first."""
        shown = (e for e in self.lease.history if services is None or e.service in services)
        return list(map(self._exit_row, shown))

    def service_restarts(self) -> Counter[str]:
        """Restarts over all of a service's pods, including deleted ones."""
        of_pods: Counter[str] = Counter()
        for pod in self.lease.pods:
            of_pods[pod.service] += pod.restart_count
        return of_pods | Counter(self.lease.exit_counts)

    def _exit_row(self, exit: Exit) -> Row:
        # Not the kubelet's message, which can name other tenants' pods.
        return {
            "namespace": self.lease.namespace,
            "name": exit.pod,
            "service": exit.service,
            "container": exit.container,
            "node": exit.node,
            "restart_count": exit.restart_count,
            "exit_code": exit.exit_code,
            "reason": exit.reason,
            "oom": exit.oom,
            "at": time_or_null(exit.at),
            "started_at": time_or_null(exit.started_at),
            "finished_at": time_or_null(exit.finished_at),
            "restarted_at": time_or_null(exit.restarted_at),
            "memory_limit": exit.limits.memory or None,
            "rejected_pods": exit.rejected_pods,
            "diagnosis": _diagnosis_row(exit.diagnosis),
        }


def _diagnosis_row(diagnosis: Diagnosis | None) -> Row | None:
    return asdict(diagnosis) if diagnosis else None
