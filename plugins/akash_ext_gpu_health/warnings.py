"""What an operator should know, but is no ground for closing a node."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import AgentReport, Finding, Result, Wake
from akash_ext_gpu_health.node_state import FROM_THE_AGENT, NodeState
from akash_ext_gpu_health.storms import rejections_that_count, says_gpu_query_failed

_WITHOUT_WHICH_IT_IS_BLIND = ("kernel log", "boot id")
_AFTER_FAILED_QUERY = (
    "These are too few or too old to count as a storm, but a card may be lost. Run nvidia-smi on "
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
    if state.report and state.report.probe in ("failed", "hung"):
        yield _failed_probe(state, state.report)
    yield from _rejections(state)


def _silence(state: NodeState, report: AgentReport) -> Finding:
    return Finding(
        code="agent-silent",
        severity="warning",
        message=f"the agent on {state.node.name} is silent, so the state of its GPUs is unknown",
        advice="Check the node and the agent's pod. What it last reported holds until a reboot.",
        node=state.node.name,
        details={"problems": list(report.problems)},
        sources=FROM_THE_AGENT,
    )


def _impairment(state: NodeState, report: AgentReport) -> Finding:
    overrun = ["kernel log records were overwritten unread"] if report.lost_records else []
    blind = any(problem.startswith(_WITHOUT_WHICH_IT_IS_BLIND) for problem in report.problems)
    causes = "; ".join((*report.problems, *overrun))
    return Finding(
        code="agent-impaired",
        severity="warning" if blind or overrun else "info",
        message=f"the agent on {state.node.name} may miss faults: {causes}",
        advice="Give the agent the access that it lacks. If records were lost, run nvidia-smi on "
        "the node, and find what floods its kernel log.",
        node=state.node.name,
        details={"problems": list(report.problems), "lost_records": report.lost_records},
        sources=FROM_THE_AGENT,
    )


def _failed_probe(state: NodeState, report: AgentReport) -> Finding:
    outcome = "hangs" if report.probe == "hung" else "fails"
    return Finding(
        code="gpu-probe-failed",
        severity="warning",
        message=f"the query of the GPUs on {state.node.name} {outcome}",
        advice="Run nvidia-smi on the node and read its kernel log.",
        node=state.node.name,
        details={"probe": report.probe},
        sources=FROM_THE_AGENT,
    )


def _rejections(state: NodeState) -> Iterator[Result]:
    window = timedelta(seconds=state.settings.storm_seconds)
    rejected = rejections_that_count(state.record, state.node)
    # A failed GPU query is worth knowing of for as long as its dead pod is there.
    failed_query = [pod for pod, _ in rejected if says_gpu_query_failed(pod)]
    if not failed_query:
        ends = max((at + window for _, at in rejected), default=state.now)
        if ends <= state.now:
            return
        yield Wake(ends)
    said = (failed_query or [rejected[0][0]])[0].message
    yield Finding(
        code="pods-rejected",
        severity="warning",
        message=f"the kubelet on {state.node.name} has rejected pods: {said or 'no cause given'}",
        advice=_AFTER_FAILED_QUERY if failed_query else _AFTER_OTHER_REJECTION,
        node=state.node.name,
        details={"gpu_query_failed": bool(failed_query)},
        # Long enough for a storm to be told as a storm, and not twice.
        confirm_after=timedelta(seconds=10),
    )
