"""OOM kills in a saved kernel log. On a live node, pod-status reports them."""

from collections.abc import Iterator

from akash_ext import Finding, Node, OomKill, format_time, sentences
from akash_ext_gpu_health.node_state import AGENT_SOURCES

_WHY = {"limit": "at its memory limit", "node": "because the node ran out of memory"}
_ADVICE = {
    "limit": "This explains an exit code 137, or a worker that vanished. The workload needs more "
    "memory than it asked for; the node is healthy.",
    "node": "See what else uses the node's memory, and reserve that with the kubelet's "
    "system-reserved.",
}


def saved_kills(node: Node) -> Iterator[Finding]:
    if node.name is None and node.agent:
        latest = {(kill.pod_uid, kill.scope): kill for kill in node.agent.oom_kills}
        yield from map(_finding, latest.values())


def _finding(kill: OomKill) -> Finding:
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
        message=f"the kernel killed a process{whose} {_WHY[kill.scope]}{when}",
        advice=sentences(_ADVICE[kill.scope], find),
        key=f"{kill.pod_uid}/{kill.scope}",
        details={"pod_uid": kill.pod_uid or None, "scope": kill.scope},
        sources=AGENT_SOURCES,
    )
