"""What an operator should know, but is no ground for closing a node."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import AgentReport, Finding, Result, Wake
from akash_ext_gpu_health.case import FROM_THE_AGENT, Case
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


def cautions(case: Case) -> Iterator[Result]:
    if case.node.name is None:
        return
    if case.node.agent and case.node.agent.silent:
        yield _silence(case, case.node.agent)
    elif case.report and (case.report.problems or case.report.lost_records):
        yield _impairment(case, case.report)
    if case.is_broken:
        return
    if case.report and case.report.probe in ("failed", "hung"):
        yield _failed_probe(case, case.report)
    yield from _rejections(case)


def _silence(case: Case, report: AgentReport) -> Finding:
    return Finding(
        code="agent-silent",
        severity="warning",
        message=f"the agent on {case.node.name} is silent, so the state of its GPUs is unknown",
        advice="Check the node and the agent's pod. What it last reported holds until a reboot.",
        node=case.node.name,
        details={"problems": list(report.problems)},
        sources=FROM_THE_AGENT,
    )


def _impairment(case: Case, report: AgentReport) -> Finding:
    overrun = ["kernel log records were overwritten unread"] if report.lost_records else []
    blind = any(problem.startswith(_WITHOUT_WHICH_IT_IS_BLIND) for problem in report.problems)
    causes = "; ".join((*report.problems, *overrun))
    return Finding(
        code="agent-impaired",
        severity="warning" if blind or overrun else "info",
        message=f"the agent on {case.node.name} may miss faults: {causes}",
        advice="Give the agent the access that it lacks. If records were lost, run nvidia-smi on "
        "the node, and find what floods its kernel log.",
        node=case.node.name,
        details={"problems": list(report.problems), "lost_records": report.lost_records},
        sources=FROM_THE_AGENT,
    )


def _failed_probe(case: Case, report: AgentReport) -> Finding:
    outcome = "hangs" if report.probe == "hung" else "fails"
    return Finding(
        code="gpu-probe-failed",
        severity="warning",
        message=f"the query of the GPUs on {case.node.name} {outcome}",
        advice="Run nvidia-smi on the node and read its kernel log.",
        node=case.node.name,
        details={"probe": report.probe},
        sources=FROM_THE_AGENT,
    )


def _rejections(case: Case) -> Iterator[Result]:
    window = timedelta(seconds=case.settings.storm_seconds)
    rejected = rejections_that_count(case.record, case.node)
    # A failed GPU query is worth knowing of for as long as its dead pod is there.
    failed_query = [pod for pod, _ in rejected if says_gpu_query_failed(pod)]
    if not failed_query:
        ends = max((at + window for _, at in rejected), default=case.now)
        if ends <= case.now:
            return
        yield Wake(ends)
    said = (failed_query or [rejected[0][0]])[0].message
    yield Finding(
        code="pods-rejected",
        severity="warning",
        message=f"the kubelet on {case.node.name} has rejected pods: {said or 'no cause given'}",
        advice=_AFTER_FAILED_QUERY if failed_query else _AFTER_OTHER_REJECTION,
        node=case.node.name,
        details={"gpu_query_failed": bool(failed_query)},
        # Long enough for a storm to be told as a storm, and not twice.
        confirm_after=timedelta(seconds=10),
    )
