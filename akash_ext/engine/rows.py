"""Facts and findings as the JSON rows that `check`, `/findings` and tenants get."""

from datetime import datetime
from typing import Any

from akash_ext.clock import whole_time
from akash_ext.contract.cluster import Source
from akash_ext.contract.findings import SEVERITY_RANK, Finding
from akash_ext.facts.orders import Order
from akash_ext.facts.pods import Pod

Row = dict[str, Any]
FORMAT = 1


def time_or_null(time: datetime | None) -> str | None:
    return whole_time(time) if time else None


def worst_first(finding: Finding) -> tuple[int, str]:
    return -SEVERITY_RANK[finding.severity], finding.id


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
        "oom": exit.oom if exit else "no",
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
    return {"id": order.id, "outcome": order.outcome, "held_seconds": held}
