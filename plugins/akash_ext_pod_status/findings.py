"""The admin's findings about a service. The tenant's Events are these findings' requests."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext import (
    Cluster,
    Diagnosis,
    Exit,
    Explain,
    Finding,
    Impact,
    Lease,
    Node,
    OomKill,
    Pod,
    PublishEvent,
    Result,
    Wake,
    format_time,
    sentences,
)
from akash_ext_pod_status import notes
from akash_ext_pod_status.diagnosis import LIKELY_REASON
from akash_ext_pod_status.events import EventPlan
from akash_ext_pod_status.exit_causes import is_not_shown, sidecar_trouble, why_killed
from akash_ext_pod_status.placement import POD_STARTS
from akash_ext_pod_status.waiting_causes import node_fault

_ADVICE = {
    "tenant": "Nothing for you to do. The tenant is told the cause, and how to fix it.",
    "provider": "The cause is on your side. Run `{describe}`.",
    "unknown": "The cause may be on either side. The tenant is told what to try.",
}
# Saved output may be a tenant's own.
_ADVICE_FOR_A_PASTE = {
    "tenant": "The tenant can fix this: {step}",
    "provider": "The cause is on the provider's side. To see more: {describe}",
    "unknown": "The cause may be on either side. For the tenant: {step}",
}
# Most containers exit moments after their process, and that exit is then reported instead.
_LIVES_ON = timedelta(seconds=5)


def findings_about(
    plan: EventPlan, lease: Lease, cluster: Cluster, recent: timedelta
) -> Iterator[Finding]:
    exited, blocked = _exited(plan, lease, cluster, recent), _blocked(plan, lease, cluster)
    troubled = bool(plan.service.overdue(plan.now) or (exited and exited.severity != "info"))
    # The finding about exits lasts longer, so it carries the summary when there are both.
    carrier, name = exited or blocked, plan.service.name
    for finding in filter(None, (exited, blocked)):
        events = (*plan.single_events(), *plan.summary(troubled)) if finding is carrier else ()
        details = {"lease": lease.id and str(lease.id), "service": name, **finding.details}
        # A new key closes the warning, so that the next failure is alerted again.
        key = finding.key or (f"{name}/past" if finding.severity == "info" else name)
        yield replace(finding, namespace=lease.namespace, key=key, details=details, requests=events)


def _exited(plan: EventPlan, lease: Lease, cluster: Cluster, recent: timedelta) -> Finding | None:
    service, now = plan.service, plan.now
    if not service.failures:
        return None
    exit, diagnosis = service.failures[-1].exit, service.failures[-1].diagnosis
    looping = service.is_looping(now)
    tally = notes.tally(service)
    may_be_recent = now < exit.at + recent or not notes.is_dated(exit.at)
    is_current = may_be_recent and not _has_outlived_its_cause(exit, diagnosis, cluster)
    advice = _advice_for(diagnosis, exit.node, lease, cluster)
    if is_not_shown(exit):
        describe = Pod(namespace=lease.namespace, name=exit.pod).describe_command
        advice = f"Check the output of: {describe}"
    return Finding(
        code="service-exited",
        title="A tenant's service has stopped",
        severity="warning" if looping or service.is_down or is_current else "info",
        # Under a new key, the exit's Event would be published again.
        key=service.name if may_be_recent else None,
        message=sentences(
            f"{tally}: {notes.outcome(exit)}."
            if exit.reason or exit.exit_code is not None
            else f"{tally}.",
            diagnosis.cause,
            notes.instability_note(service) if looping else "",
        ),
        advice=advice,
        details={
            "pod": exit.pod,
            "node": exit.node,
            "exits": service.exit_count,
            "rejected_pods": service.rejection.rejected_pods if service.rejection else 0,
            "exit_code": exit.exit_code,
            "reason": exit.reason,
            "at": format_time(exit.at) if notes.is_dated(exit.at) else None,
            "crash_loop": looping,
            "side": diagnosis.side,
        },
        impact=Impact(
            lease_at_risk=looping or service.is_down,
            because_of=_short_node(exit.node, diagnosis, cluster),
        ),
        for_tenant=diagnosis,
    )


def _short_node(name: str | None, diagnosis: Diagnosis, cluster: Cluster) -> str | None:
    """Returns the pod's node if it is under pressure, and the fault is on the provider's side."""
    node = cluster.nodes.get(name or "")
    return name if node and node.pressures and diagnosis.side == "provider" else None


def _has_outlived_its_cause(exit: Exit, diagnosis: Diagnosis, cluster: Cluster) -> bool:
    """Whether the exit came with a reboot or a GPU fault of its node, and that is over."""
    node = cluster.nodes.get(exit.node or "")
    if diagnosis.side != "provider" or cluster.paste or not node or not node.ready:
        return False
    if any(each.impact.gpu_fault and each.node == node.name for each in cluster.findings):
        return False
    started_at = exit.started_at or exit.at
    has_rebooted = node.ready_since is not None and node.ready_since > started_at
    return has_rebooted or bool(exit.rejected_pods) or diagnosis.cause.endswith(LIKELY_REASON)


def _blocked(plan: EventPlan, lease: Lease, cluster: Cluster) -> Finding | None:
    service, blockage = plan.service, plan.published.blockage
    waiting = service.overdue(plan.now) or next(iter(service.waiting), None)
    if waiting and not (blockage and blockage.over_at):
        pod, diagnosis = waiting.pod, waiting.diagnosis
        fault = node_fault(pod)
        return Finding(
            code="service-cannot-start",
            title="A tenant's service cannot start",
            severity="warning",
            impact=Impact(lease_at_risk=True, because_of=_short_node(pod.node, diagnosis, cluster)),
            alert_after=POD_STARTS,
            message=f"{notes.cannot_start(service.name, waiting)} {diagnosis.cause}",
            advice=fault.admin_advice
            if fault
            else _advice_for(diagnosis, pod.node, lease, cluster),
            details={"pod": pod.name, "node": pod.node, "side": diagnosis.side},
            confirm_after=timedelta(0) if blockage else waiting.patience,
            for_tenant=diagnosis,
        )
    if blockage is None:
        return None
    return Finding(
        code="service-cannot-start",
        title="A tenant's service could not start earlier",
        severity="info",
        message=f"{service.name} is no longer kept from starting.",
        details={"pod": blockage.pod, "node": None, "side": blockage.diagnosis.side},
        for_tenant=blockage.diagnosis,
    )


def _advice_for(diagnosis: Diagnosis, node: str | None, lease: Lease, cluster: Cluster) -> str:
    advice = (_ADVICE_FOR_A_PASTE if cluster.paste else _ADVICE)[diagnosis.side]
    describe = Node(name=node).describe_command
    id = None if cluster.paste else lease.id
    history = f"`akash-ext lease {id.dseq}` shows more." if id else ""
    return sentences(advice.format(step=diagnosis.next_step, describe=describe), history)


def killed_processes(
    lease: Lease, cluster: Cluster, recent: timedelta, now: datetime
) -> Iterator[Result]:
    latest = {}
    for pod in lease.pods:
        if (kill := pod.oom_kill) and not pod.deleting:
            diagnosis = _why(pod, kill)
            yield Explain(pod.uid, diagnosis)
            if kill.at and now < kill.at + recent:
                latest[pod.service] = pod, kill.at, diagnosis
    for service, (pod, at, diagnosis) in latest.items():
        # Not "is still running": the kubelet can take many seconds to report an exit.
        what = f"{service} lost a process in pod {pod.name} at {format_time(at)}."
        event = PublishEvent(
            key=f"killed/{service}",
            reason="ProcessKilled",
            note=sentences(notes.explanation(diagnosis), what),
            pod=pod.name,
            service=service,
            keep_current=True,
        )
        yield Wake(at + recent)
        yield Finding(
            code="process-killed",
            title="A tenant's process was killed for lack of memory",
            severity="warning",
            namespace=lease.namespace,
            key=service,
            message=f"{what} {diagnosis.cause}",
            advice=_advice_for(diagnosis, pod.node, lease, cluster),
            impact=Impact(expires=True),
            details={
                "lease": lease.id and str(lease.id),
                "service": service,
                "side": diagnosis.side,
            },
            confirm_after=_LIVES_ON,
            for_tenant=diagnosis,
            requests=(event,),
        )


def _why(pod: Pod, kill: OomKill) -> Diagnosis:
    if pod.sidecar:
        return sidecar_trouble(pod.container, "lost a process for lack of memory")
    return why_killed(kill.scope, pod.container_limits or pod.limits)
