"""Reports a provider or inventory operator that is in a crash loop or does not start."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from akash_ext import Cluster, Finding, Impact, Memory, Pod, Remember, Result, Wake

# A pod in a crash loop is up for moments, which must not count as a recovery.
_SHORT_RUN, _STEADY = timedelta(minutes=5), timedelta(minutes=1)
_RESTARTS_IN_A_LOOP = 2


class _Service(NamedTuple):
    code: str
    name: str
    loss: str


_PROVIDER = _Service(
    code="provider-down",
    name="The provider",
    loss="It places no bid and takes no manifest; leases run on.",
)
_OPERATOR = _Service(
    code="inventory-down",
    name="The inventory operator",
    loss="Without it the provider has nothing to sell.",
)


def services_down(
    cluster: Cluster, memory: Memory, delay: timedelta, now: datetime
) -> Iterator[Result]:
    """Remembers when each finding opens, so that deleting the failing pod does not close it."""
    for service, pod in (
        (_PROVIDER, cluster.provider_pod),
        (_OPERATOR, cluster.inventory_operator),
    ):
        opens_at = memory.get(service.code)
        if pod:
            if (at := _steady_at(pod)) and now < at:
                yield Wake(at)
            found = _failing(service, pod, cluster, delay, now)
        else:
            found = _gone(service, cluster, delay) if opens_at else None
        is_open = opens_at and opens_at <= now.timestamp()
        if found and (is_open or not cluster.provider_stopped):
            due = (now + found.confirm_after).timestamp()
            yield from (found, Remember(service.code, min(opens_at or due, due)))
        else:
            yield Remember(service.code, None)


def _failing(
    service: _Service, pod: Pod, cluster: Cluster, delay: timedelta, now: datetime
) -> Finding | None:
    relapsing = now < (_steady_at(pod) or now)
    if pod.ready and pod.running_since and not relapsing:
        return None
    looping = relapsing or pod.waiting_reason == "CrashLoopBackOff"
    message = f"{service.name} {'keeps dying' if looping else _state(pod)}.{_last_exit(pod)}"
    if service is _PROVIDER and pod.exits and cluster.provider_error:
        message += f' Its last error: "{cluster.provider_error}"'
    return Finding(
        code=service.code,
        severity="critical",
        title=f"{service.name} is down",
        message=message,
        impact=Impact(blocks_bids=True),
        advice=f"{service.loss} {_next_step(pod)}",
        details=_details(pod),
        confirm_after=timedelta(0) if looping else delay,
    )


def _gone(service: _Service, cluster: Cluster, delay: timedelta) -> Finding:
    stopped = service is _PROVIDER and cluster.provider_stopped
    kubectl = f"kubectl -n {cluster.provider_namespace}"
    step = f"See why: {kubectl} get events"
    if stopped:
        step = f"Once it is fixed: {kubectl} scale statefulset {cluster.provider_name} --replicas=1"
    return Finding(
        code=service.code,
        severity="critical",
        title=f"{service.name} is down",
        impact=Impact(blocks_bids=True),
        message=f"{service.name} {'is scaled to 0' if stopped else 'has no pod'}.",
        advice=f"{service.loss} {step}",
        confirm_after=delay,
    )


def _steady_at(pod: Pod) -> datetime | None:
    """Returns when a pod that was in a crash loop counts as recovered; `None` for any other."""
    exit = pod.last_exit
    if not (exit and exit.started_at and pod.running_since):
        return None
    looped = pod.restart_count >= _RESTARTS_IN_A_LOOP and exit.at - exit.started_at < _SHORT_RUN
    return pod.running_since + max(_STEADY, 2 * (exit.at - exit.started_at)) if looped else None


def _state(pod: Pod) -> str:
    if pod.running_since and not pod.init:
        return "runs, but is not ready"
    return f"does not start ({pod.waiting_reason or pod.reason or pod.phase})"


def _last_exit(pod: Pod) -> str:
    if not (exit := pod.last_exit):
        return ""
    who = f"Its init container {exit.container}" if exit.init else "It"
    code = "no exit code" if exit.exit_code is None else f"exit code {exit.exit_code}"
    return f" {who} last ended with {code} ({exit.reason}); restart count {pod.restart_count}."


def _next_step(pod: Pod) -> str:
    kubectl = f"kubectl -n {pod.namespace}"
    if pod.last_exit and pod.last_exit.oom == "yes":
        return "It ran out of memory: raise resources.limits.memory in its chart's values."
    if pod.exits:
        return f"Read its log: {kubectl} logs {pod.name} -c {pod.container} --previous"
    return f"See why: {kubectl} describe pod {pod.name}"


def _details(pod: Pod) -> dict[str, object]:
    exit = pod.last_exit
    return {"pod": pod.name, "exit_code": exit and exit.exit_code, "reason": pod.reason}
