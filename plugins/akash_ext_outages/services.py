"""Reports a provider or inventory operator that keeps dying or does not start."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from akash_ext import Cluster, Finding, Impact, Memory, Pod, Remember, Result, Wake

# A pod in a crash loop is up for moments, which must not count as a recovery.
_SHORT_RUN, _STEADY = timedelta(minutes=5), timedelta(minutes=1)
_RESTARTS_IN_A_LOOP = 2
_KILLS_APART, _PROBE_GRACE = timedelta(hours=1), timedelta(minutes=10)
_PROBE_STEP = (
    "If the program works between the kills, relax or remove the probe. Its Events have the "
    "probe's output:"
)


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
        if pod and not (found and not found.confirm_after):
            yield from _killed_by_probe(service, pod, cluster, memory, now)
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
    if said := pod.runtime_error or pod.message:
        message += f' Kubernetes says: "{said}"'
    awaited = cluster.paste.awaited_by(pod) if cluster.paste and service is _PROVIDER else None
    step = (
        f"It needs {awaited.name}, which is down: fix that first." if awaited else _next_step(pod)
    )
    return Finding(
        code=service.code,
        severity="warning" if awaited else "critical",
        title=f"{service.name} is down",
        message=message,
        impact=Impact(blocks_bids=not awaited),
        advice=f"{service.loss} {step}",
        details=_details(pod),
        confirm_after=timedelta(0) if looping else delay,
    )


def _killed_by_probe(
    service: _Service, pod: Pod, cluster: Cluster, memory: Memory, now: datetime
) -> Iterator[Result]:
    """Reports repeated kills until the pod has stayed up for an hour, or is replaced.

    The last kill is remembered, because each exit is seen before the Event that explains it.
    """
    key, exit = f"{service.code}/probe", pod.last_exit
    uid, probe, until = memory.get(key) or (None, None, 0)
    is_repeat = exit and pod.restart_count >= _RESTARTS_IN_A_LOOP
    if exit and exit.failed_probe and is_repeat and (exit.ran_for or timedelta(0)) < _KILLS_APART:
        # A saved file is evaluated whatever its age.
        killed_at = now if cluster.paste else exit.at
        uid, probe, until = pod.uid, exit.failed_probe, (killed_at + _KILLS_APART).timestamp()
    if uid != pod.uid or until <= now.timestamp():
        yield Remember(key, None)
        return
    yield from (Remember(key, [uid, probe, until]), Wake(datetime.fromtimestamp(until, UTC)))
    yield Finding(
        code="killed-by-probe",
        title=f"{service.name} keeps being killed by its {probe} probe",
        severity="warning",
        key=service.code,
        message=f"The kubelet keeps killing {pod.name}, because its {probe} probe fails; restart "
        f"count {pod.restart_count}. No bid is placed until it is back.",
        advice=f"{_PROBE_STEP} {pod.describe_command}",
        details=_details(pod),
        alert_after=_PROBE_GRACE,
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
    why = f"its {exit.failed_probe} probe failed" if exit.failed_probe else exit.reason
    ending = f"{code} ({why})" if why else code
    return f" {who} last ended with {ending}; restart count {pod.restart_count}."


def _next_step(pod: Pod) -> str:
    if pod.last_exit and pod.last_exit.oom == "yes":
        return "It ran out of memory: raise resources.limits.memory in its chart's values."
    if pod.last_exit and pod.last_exit.failed_probe:
        return f"{_PROBE_STEP} {pod.describe_command}"
    if pod.exits and not pod.runtime_error:
        return f"Read its log: {pod.crash_log_command}"
    return f"See why: {pod.describe_command}"


def _details(pod: Pod) -> dict[str, object]:
    exit = pod.last_exit
    return {"pod": pod.name, "exit_code": exit and exit.exit_code, "reason": pod.reason}
