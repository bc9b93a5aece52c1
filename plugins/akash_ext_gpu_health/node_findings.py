"""Findings about a node as a whole: storms, worn-out hardware, and warnings that never cordon."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import (
    AgentReport,
    Finding,
    Impact,
    Node,
    OomKill,
    Result,
    Wake,
    counted,
    format_time,
    sentences,
)
from akash_ext_gpu_health.device_findings import DRIVER_LOADS
from akash_ext_gpu_health.memory import Replacement, Storm
from akash_ext_gpu_health.node_state import AGENT_SOURCES, NodeState
from akash_ext_gpu_health.recurrence import within
from akash_ext_gpu_health.storms import (
    UNTESTED_AFTER,
    rejections_that_count,
    says_gpu_query_failed,
)
from akash_ext_gpu_health.tenants import PROVIDER_FAULT

_UNSELLABLE_FOR = timedelta(minutes=2)


def node_findings(state: NodeState) -> Iterator[Result]:
    if storm := state.record.boot.storm:
        yield from [_untested_storm(state, storm)] if storm.is_untested else _storm(state, storm)
    keeps_cordon = _should_keep_cordon(state)
    for device, replacement in state.record.replacements.items():
        yield _replacement(state, device, replacement, keeps_cordon)


def _storm(state: NodeState, storm: Storm) -> Iterator[Result]:
    message = f"{state.node.name} rejects new GPU pods because the query of its GPUs fails"
    # Name the tenants, so that one who provokes a fault cannot evade its cordon cap by a storm.
    owners = {owner for episode in state.record.boot.episodes.values() for owner in episode.owners}
    on_a_card = any(device.is_severe for device in state.devices)
    common, seen_at = storm.common and not on_a_card, storm.seen_at or state.now
    # The bid screen must accept orders again soon, or no pod would ever test the node.
    unsellable = state.node.held or state.now < seen_at + _UNSELLABLE_FOR
    deadlines = (seen_at + _UNSELLABLE_FOR, seen_at + UNTESTED_AFTER)
    yield from (Wake(at) for at in deadlines if at > state.now)
    yield Finding(
        code="pod-storm",
        title="A node rejects every new GPU pod",
        severity="info" if common else "critical",
        message=message,
        advice=sentences(
            "On the node, run `dmesg | grep Xid`.",
            state.bug_report_advice,
            f"It is over once a GPU pod starts there, after a reboot, or {state.clear_command}.",
            state.lease_advice,
        ),
        node=state.node.name,
        key=format_time(storm.since),
        details={
            "since": format_time(storm.since),
            "gpus_unsellable": unsellable,
            "common_cause": common,
            **state.lease_details,
        },
        impact=Impact(gpu_fault=True, only_symptom=True, since=storm.since),
        for_tenant=PROVIDER_FAULT,
        requests=state.containment(message, sorted(owners), storm=True),
    )


def _untested_storm(state: NodeState, storm: Storm) -> Finding:
    return Finding(
        code="pod-storm",
        title="A node has rejected GPU pods, and has started none since",
        severity="warning",
        message=f"{state.node.name} rejected GPU pods from {format_time(storm.since)} on, and no "
        "GPU pod has started there since.",
        advice=f"Run `nvidia-smi` on the node. If all its cards answer, run {state.clear_command}.",
        node=state.node.name,
        key=format_time(storm.since),
        details={"since": format_time(storm.since)},
    )


def _should_keep_cordon(state: NodeState) -> bool:
    """Returns whether to keep the cordon after the reboot. Once given up, it is not set again."""
    node, boot = state.node, state.record.boot
    if not state.record.replacements or state.settings.insist:
        return bool(state.record.replacements)
    if state.is_broken:
        return False
    cordoned = node.held and node.unschedulable
    pods_wait = bool(state.cluster.pods_waiting_for(node))
    boot.released |= not cordoned or pods_wait or bool(state.unmovable_pods)
    return not boot.released


def _replacement(
    state: NodeState, device: str, replacement: Replacement, keeps_cordon: bool
) -> Finding:
    first, last = replacement.faults[0], replacement.faults[-1]
    subject = f"GPU {device} on {state.node.name}" if device else f"a GPU on {state.node.name}"
    faults = counted(len(replacement.faults), "time")
    message = f"replace hardware: {subject} has failed {faults} {within(last.at - first.at)}"
    uuids = {fault.uuid for fault in replacement.faults if fault.uuid}
    if len(uuids) > 1:
        part = "Different cards have failed in this slot: suspect its riser, power or the board."
    else:
        part = "Reboots do not fix it: replace the card, and check its riser and power cables."
    return Finding(
        code="replace-hardware",
        title="A GPU keeps failing, and should be replaced",
        severity="critical",
        message=message,
        advice=sentences(
            part,
            f"This ends when the card's UUID changes, or with {state.clear_command}.",
            _outlook(state, keeps_cordon),
        ),
        node=state.node.name,
        key="@".join(filter(None, (device, format_time(last.at)))),
        details={
            "pci": device or None,
            "uuid": last.uuid,
            "faults": [format_time(fault.at) for fault in replacement.faults],
            "gpus_unsellable": keeps_cordon,
            **state.lease_details,
        },
        # The card may have worked since the last reboot, so this explains no tenant's crash.
        impact=Impact(gpu_fault=False, needs_replacement=True),
        requests=state.containment(message, list(replacement.owners)) if keeps_cordon else (),
        escalate=True,
    )


def _outlook(state: NodeState, keeps_cordon: bool) -> str:
    if keeps_cordon:
        return ""
    if state.is_broken:
        return "After a reboot the node is for rent again, unless all its leases fit elsewhere."
    return "Meanwhile the node stays for rent, so that no lease is lost."


_NEXT_PROBE = timedelta(minutes=6)
_ESSENTIAL_READERS = ("kernel log", "boot id")
_GIVE_ACCESS = (
    "Give the agent the access that it lacks. If records were lost, run `nvidia-smi` on the node, "
    "and find what floods its kernel log."
)
_REACH_THE_DRIVER = (
    "Run `nvidia-smi` on the node. If it fails, fix the driver: the agent retries every minute. "
    "If it works, set the chart's agent.runtimeClassName, which an agent without privilege needs. "
    'To do without probes, set agent.probe = "off".'
)
_AFTER_FAILED_QUERY = (
    "These are too few or too old to count as a storm, but a card may be lost. Run `nvidia-smi` on "
    "the node, and look for Xid lines in its kernel log."
)
_AFTER_OTHER_REJECTION = (
    "Check the device plugin on the node. A few rejections just after a boot or a driver upgrade "
    "are harmless."
)


def node_warnings(state: NodeState) -> Iterator[Result]:
    if state.node.name is None:
        return
    if state.node.agent and state.node.agent.silent:
        yield _silence(state, state.node.agent)
    elif state.report and (state.report.problems or state.report.lost_records):
        yield _impairment(state, state.report)
    if state.is_broken:
        return
    if failure := state.record.boot.probe_failure:
        yield _failed_probe(state, failure)
    yield from _rejections(state)


def _silence(state: NodeState, report: AgentReport) -> Finding:
    return Finding(
        code="agent-silent",
        title="An agent has stopped reporting",
        severity="warning",
        message=f"the agent on {state.node.name} is silent, so the state of its GPUs is unknown",
        advice=f"Run `kubectl get pods -A --field-selector spec.nodeName={state.node.name}`, and "
        "read the log of the agent's pod. Its last report applies until a reboot.",
        node=state.node.name,
        details={"problems": list(report.problems)},
        sources=AGENT_SOURCES,
    )


def _impairment(state: NodeState, report: AgentReport) -> Finding:
    overrun = ["kernel log records were overwritten unread"] if report.lost_records else []
    blind = any(problem.startswith(_ESSENTIAL_READERS) for problem in report.problems)
    causes = "; ".join((*report.problems, *overrun))
    only_probe = report.probe_problem and len(report.problems) == 1 and not overrun
    return Finding(
        code="agent-impaired",
        title="An agent may miss GPU faults",
        severity="warning" if blind or overrun else "info",
        message=f"the agent on {state.node.name} may miss faults: {causes}",
        advice=sentences(
            "" if only_probe else _GIVE_ACCESS, _REACH_THE_DRIVER if report.probe_problem else ""
        ),
        alert_after=DRIVER_LOADS if only_probe else timedelta(0),
        node=state.node.name,
        details={"problems": list(report.problems), "lost_records": report.lost_records},
        sources=AGENT_SOURCES,
    )


def _failed_probe(state: NodeState, failure: str) -> Finding:
    outcome = "hangs" if failure == "hung" else "fails"
    if state.report and state.report.probe == "off":
        outcome = "failed, and can no longer be run"
    return Finding(
        code="gpu-probe-failed",
        title="The GPU driver does not answer",
        severity="warning",
        message=f"the query of the GPUs on {state.node.name} {outcome}",
        advice="On the node, run `nvidia-smi` and `dmesg | grep NVRM`.",
        node=state.node.name,
        details={"probe": failure},
        alert_after=_NEXT_PROBE,
        sources=AGENT_SOURCES,
    )


def _rejections(state: NodeState) -> Iterator[Result]:
    window = timedelta(seconds=state.settings.storm_seconds)
    rejected = rejections_that_count(state.record, state.node)
    # A failed GPU query is reported for as long as its dead pod exists; other rejections expire.
    failed_query = [pod for pod, _ in rejected if says_gpu_query_failed(pod)]
    if not failed_query:
        ends = max((at + window for _, at in rejected), default=state.now)
        if ends <= state.now:
            return
        yield Wake(ends)
    cause = (failed_query or [rejected[0][0]])[0].message or "no cause given"
    yield Finding(
        code="pods-rejected",
        title="A node has rejected pods",
        severity="warning",
        message=f"the kubelet on {state.node.name} has rejected pods: {cause}",
        advice=_AFTER_FAILED_QUERY if failed_query else _AFTER_OTHER_REJECTION,
        node=state.node.name,
        details={"gpu_query_failed": bool(failed_query)},
        impact=Impact(expires=True),
        # Other rejections are harmless, unless they go on.
        alert_after=timedelta(0) if failed_query else 2 * window,
        # Wait in case this becomes a storm, which has its own finding.
        confirm_after=timedelta(seconds=10),
    )


_KILL_CAUSES = {"limit": "at its memory limit", "node": "because the node ran out of memory"}
_KILL_ADVICE = {
    "limit": "This explains an exit code 137, or a worker that vanished. The workload needs more "
    "memory than it asked for; the node is healthy.",
    "node": "See what else uses the node's memory, and reserve that with the kubelet's "
    "system-reserved.",
}


def saved_kills(node: Node) -> Iterator[Finding]:
    """Reports the OOM kills in a saved kernel log. On a live node, pod-status reports them."""
    if node.name is None and node.agent:
        latest = {(kill.pod_uid, kill.scope): kill for kill in node.agent.oom_kills}
        yield from map(_oom_kill, latest.values())


def _oom_kill(kill: OomKill) -> Finding:
    whose = f" of the pod with UID {kill.pod_uid}" if kill.pod_uid else ""
    when = f", last at {format_time(kill.at)}" if kill.at else ""
    if kill.pod_uid:
        columns = "NS:.metadata.namespace,POD:.metadata.name,UID:.metadata.uid"
        find = f"`kubectl get pods -A -o custom-columns={columns}` names the pod."
    else:
        find = "These lines name no pod; `dmesg | grep oom-kill:` shows the process's cgroup."
    return Finding(
        code="process-killed",
        title="A process was killed for lack of memory",
        severity="warning" if kill.scope == "node" else "info",
        message=f"the kernel killed a process{whose} {_KILL_CAUSES[kill.scope]}{when}",
        advice=sentences(_KILL_ADVICE[kill.scope], find),
        key=f"{kill.pod_uid}/{kill.scope}",
        details={"pod_uid": kill.pod_uid or None, "scope": kill.scope},
        sources=AGENT_SOURCES,
    )
