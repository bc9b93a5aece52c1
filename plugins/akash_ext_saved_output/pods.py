"""Pods and services that are not up, where the input does not show why."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Cluster, Finding, Lease, Paste, Pod

_TIME_TO_START = timedelta(minutes=5)
_ON_THE_WAY_UP = (None, "ContainerCreating", "PodInitializing")


def short_services(paste: Paste) -> Iterator[Finding]:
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


def unexplained_pods(lease: Lease, now: datetime) -> Iterator[Finding]:
    """An exit, a reason or a message would have given a diagnosis."""
    silent = (p for p in lease.pods if not (p.exits or p.message) and p.reason in _ON_THE_WAY_UP)
    for service, pod in {pod.service: pod for pod in silent if _is_stuck(pod, now)}.items():
        yield _not_ready(pod, service, lease.namespace)


def system_pods(paste: Paste, cluster: Cluster, now: datetime) -> Iterator[Finding]:
    told = {pod.uid for pod in (cluster.provider_pod, cluster.inventory_operator) if pod}
    stuck = (pod for pod in paste.system_pods if pod.uid not in told and _is_stuck(pod, now))
    for key, pod in {f"{p.namespace}/{p.controller_name or p.name}": p for p in stuck}.items():
        yield _not_ready(pod, key, None)


def _is_stuck(pod: Pod, now: datetime) -> bool:
    is_young = pod.created_at is not None and now < pod.created_at + _TIME_TO_START
    is_starting = is_young and not pod.message and pod.reason in _ON_THE_WAY_UP
    return not (pod.ready or pod.deleting or pod.phase == "Succeeded" or is_starting)


def _not_ready(pod: Pod, key: str, lease: str | None) -> Finding:
    state = pod.waiting_reason or pod.reason or pod.phase
    exit = pod.last_exit
    ended = f" It last ended with exit code {exit.exit_code}." if exit and exit.exit_code else ""
    said = f' Kubernetes says: "{pod.message}"' if pod.message else " The input does not show why."
    look = f"logs {pod.name} --previous" if exit else f"describe pod {pod.name}"
    return Finding(
        code="pod-not-ready",
        severity="warning",
        namespace=lease,
        key=key,
        message=f"The pod {pod.name} is not ready ({state}).{ended}{said}",
        advice=f"Check the output of: kubectl -n {pod.namespace} {look}",
        details={"pod": pod.name, "node": pod.node, "state": state},
    )
