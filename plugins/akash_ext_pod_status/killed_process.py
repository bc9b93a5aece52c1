"""A container of which the kernel has killed one process, and not the others."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import (
    Diagnosis,
    Explain,
    Finding,
    Lease,
    OomKill,
    Pod,
    PublishEvent,
    Result,
    Wake,
    format_time,
    sentences,
)
from akash_ext_pod_status import notes
from akash_ext_pod_status.container_causes import sidecar_trouble, why_killed
from akash_ext_pod_status.findings import advice_for

# Most containers follow their process within moments, and their exit then says it all.
_LIVES_ON = timedelta(seconds=5)


def killed_processes(lease: Lease, recent: timedelta, now: datetime) -> Iterator[Result]:
    latest = {}
    for pod in lease.pods:
        if (kill := pod.oom_kill) and not pod.deleting:
            said = _why(pod, kill)
            yield Explain(pod.uid, said)
            if kill.at and now < kill.at + recent:
                latest[pod.service] = pod, kill.at, said
    for service, (pod, at, said) in latest.items():
        # Not "is still running": the kubelet can take many seconds to report an exit.
        told = f"{service} lost a process in pod {pod.name} at {format_time(at)}."
        event = PublishEvent(
            key=f"killed/{service}",
            reason="ProcessKilled",
            note=sentences(notes.explanation(said), told),
            pod=pod.name,
            service=service,
            keep_current=True,
        )
        yield Wake(at + recent)
        yield Finding(
            code="process-killed",
            severity="warning",
            namespace=lease.namespace,
            key=service,
            message=f"{told} {said.cause}",
            advice=advice_for(said, pod.node),
            details={"lease": lease.id and str(lease.id), "service": service, "side": said.side},
            confirm_after=_LIVES_ON,
            for_tenant=said,
            requests=(event,),
        )


def _why(pod: Pod, kill: OomKill) -> Diagnosis:
    if pod.sidecar:
        return sidecar_trouble(pod.container, "lost a process for lack of memory")
    return why_killed(kill.scope, pod.container_limits or pod.limits)
