"""The provider or its inventory operator, when it keeps dying or does not come up."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Cluster, Finding, Pod, Result, Wake

# In a crash loop it is up for moments, which must not pass for a recovery.
_SHORT_RUN, _STEADY = timedelta(minutes=5), timedelta(minutes=1)
_RESTARTS_IN_A_LOOP = 2


def services_down(cluster: Cluster, patience: timedelta, now: datetime) -> Iterator[Result]:
    if cluster.provider_stopped:
        return
    for pod in filter(None, (cluster.provider_pod, cluster.inventory_operator)):
        steady_at = _steady_at(pod)
        relapsing = steady_at is not None and now < steady_at
        if pod.ready and pod.running_since and not relapsing:
            continue
        yield from [Wake(steady_at)] if steady_at and relapsing else ()
        looping = relapsing or pod.waiting_reason == "CrashLoopBackOff"
        wait = timedelta(0) if looping else patience
        state = ("keeps dying" if looping else _state(pod)) + f".{_last_exit(pod)}"
        if pod is cluster.provider_pod:
            said = f' Its last error: "{cluster.provider_error}"' if cluster.provider_error else ""
            yield Finding(
                code="provider-down",
                severity="critical",
                message=f"The provider {state}{said if pod.exits else ''}",
                advice=f"It places no bid and takes no manifest; leases run on. {_look_at(pod)}",
                details=_details(pod),
                confirm_after=wait,
            )
        else:
            yield Finding(
                code="inventory-down",
                severity="critical",
                message=f"The inventory operator {state}",
                advice=f"Without it the provider has nothing to sell. {_look_at(pod)}",
                details=_details(pod),
                confirm_after=wait,
            )


def _steady_at(pod: Pod) -> datetime | None:
    """If it has come back from a crash loop, when that may be believed."""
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


def _look_at(pod: Pod) -> str:
    kubectl = f"kubectl -n {pod.namespace}"
    if pod.last_exit and pod.last_exit.oom == "yes":
        return "It ran out of memory: raise its limit."
    if pod.exits:
        return f"Read its log: {kubectl} logs {pod.name} -c {pod.container} --previous"
    return f"See why: {kubectl} describe pod {pod.name}"


def _details(pod: Pod) -> dict[str, object]:
    exit = pod.last_exit
    return {"pod": pod.name, "exit_code": exit and exit.exit_code, "reason": pod.reason}
