"""Reports a node that is not Ready, short of resources or under maintenance."""

from collections.abc import Iterator
from datetime import UTC, timedelta

from akash_ext import (
    Cluster,
    Diagnosis,
    Finding,
    Impact,
    Node,
    Pod,
    PublishEvent,
    Severity,
    counted,
    format_time,
    listed,
)

_NODE_DOWN = Diagnosis(
    cause="The machine that runs your service is down, or cut off from the provider's cluster.",
    side="provider",
    next_step="Nothing in your deployment needs to change. Wait, or deploy with another provider.",
)
_REBOOT_TIME = timedelta(minutes=5)
# The kubelet keeps a pressure condition for 5 minutes after an eviction has relieved it.
_PRESSURE_PASSES = timedelta(minutes=10)
_PRESSURES = {
    "disk": (
        "disk space",
        "On the node, see what is full with `df -h`; `crictl rmi --prune` removes unused images.",
    ),
    "memory": ("memory", "On the node, see what uses it with `ps aux --sort=-rss | head`."),
    "pid": ("process ids", "On the node, see what uses them with `ps -eo nlwp,comm --sort=-nlwp`."),
}


def node_down(node: Node, cluster: Cluster, delay: timedelta) -> Iterator[Finding]:
    # A partial saved file may lack the node's conditions.
    if node.ready or "Ready" not in node.conditions:
        return
    since = f" since {format_time(node.ready_since)}" if node.ready_since else ""
    by_lease = _services_on(node, cluster)
    yield _node_finding(node, cluster, list(by_lease), since, delay)
    for namespace, services in by_lease.items():
        yield Finding(
            code="lease-on-down-node",
            title="A lease is on a node that is down",
            severity="info",
            node=node.name,
            namespace=namespace,
            message=f"The lease {cluster.lease_name(namespace)} runs on a node that is down.",
            advice="See the node's own finding.",
            impact=Impact(lease_at_risk=True),
            confirm_after=delay,
            for_tenant=_NODE_DOWN,
            requests=_events(
                services,
                key=f"node-down/{node.name}",
                reason="ProviderNodeDown",
                note=f"{_NODE_DOWN.cause} It has been so{since or ' for a while'}. The fault is "
                f"the provider's, not yours. {_NODE_DOWN.next_step}",
                afterwards="The machine is up again, or your service no longer depends on it.",
            ),
        )


def _services_on(node: Node, cluster: Cluster) -> dict[str, dict[str, Pod]]:
    """Returns one of the node's pods for each service, by namespace and service."""
    by_lease: dict[str, dict[str, Pod]] = {}
    for pod in sorted(node.lease_pods, key=lambda pod: (pod.namespace, pod.name)):
        if pod.namespace in cluster.leases:
            by_lease.setdefault(pod.namespace, {})[pod.service] = pod
    return by_lease


def _node_finding(
    node: Node, cluster: Cluster, leases: list[str], since: str, delay: timedelta
) -> Finding:
    names = listed([cluster.lease_name(each) for each in leases])
    hit = f"{counted(len(leases), 'lease')}: {names}" if leases else "no lease"
    gpus = counted(node.expected_gpus, "GPU") if node.expected_gpus else "no GPUs"
    advice = f"Check its power and network. Then run `{node.describe_command}`."
    if leases:
        advice += f" The provider closes a lease that stays down {cluster.lease_deadline}."
    # A node that is cordoned and empty has been taken down on purpose.
    severity: Severity = "critical" if leases else "info" if node.unschedulable else "warning"
    return Finding(
        code="node-down",
        title="A node is down",
        severity=severity,
        node=node.name,
        message=f"{node.name} is not Ready{since}. It has {gpus} and {hit}."
        + _quote_condition(node, "Ready"),
        advice=advice,
        details={
            "gpus": node.expected_gpus,
            "leases": [str(cluster.leases[each] or each) for each in leases],
        },
        confirm_after=delay,
        alert_after=timedelta(0) if leases else _REBOOT_TIME,
    )


def _quote_condition(node: Node, condition: str) -> str:
    message = node.condition_messages.get(condition)
    return f' Kubernetes says: "{message}"' if message else ""


def node_pressure(node: Node) -> Iterator[Finding]:
    # The last conditions of a node that is down say nothing about it now.
    if not (node.pressures and node.ready):
        return
    short, fixes = zip(*(_PRESSURES[each] for each in node.pressures), strict=True)
    yield Finding(
        code="node-pressure",
        title=f"A node is short of {listed(short)}",
        severity="warning",
        node=node.name,
        message=f"{node.name} is short of {listed(short)}. Its kubelet evicts pods, and the node "
        "takes no new lease.",
        advice=f"{' '.join(fixes)} For the evictions, run `{node.describe_command}`.",
        details={"short_of": node.pressures},
        alert_after=_PRESSURE_PASSES,
    )


def other_conditions(cluster: Cluster) -> Iterator[Finding]:
    """Reports, in `check` only, the bad conditions that no other finding is about."""
    gpu_faults = {each.node for each in cluster.findings if each.impact.gpu_fault}
    for node in cluster.nodes.values() if cluster.one_pass else ():
        for name in node.bad_conditions if node.ready and node.name not in gpu_faults else ():
            if name not in ("DiskPressure", "MemoryPressure", "PIDPressure"):
                yield Finding(
                    code="node-condition",
                    title="A node has a bad condition",
                    severity="warning",
                    node=node.name,
                    key=name,
                    message=f"{node.name} has {name}={node.conditions[name]}."
                    + _quote_condition(node, name),
                    advice=f"Run `{node.describe_command}`.",
                    details={"condition": name},
                )


def _events(
    services: dict[str, Pod], *, key: str, reason: str, note: str, afterwards: str
) -> tuple[PublishEvent, ...]:
    """Returns the same Event for each of a lease's services."""
    return tuple(
        PublishEvent(
            key=f"{key}/{service}",
            reason=reason,
            note=note,
            pod=pod.name,
            service=service,
            keep_current=True,
            afterwards=afterwards,
        )
        for service, pod in services.items()
    )


def node_under_maintenance(node: Node, cluster: Cluster) -> Iterator[Finding]:
    """Notifies the tenants of a node that is under maintenance."""
    if not node.maintenance_until:
        return
    diagnosis = Diagnosis(
        cause="The provider is working on the machine that runs your service, until about "
        f"{node.maintenance_until.astimezone(UTC):%Y-%m-%dT%H:%MZ}.",
        side="provider",
        next_step="Your service may be restarted. Save your work outside this lease.",
    )
    for namespace, services in _services_on(node, cluster).items():
        yield Finding(
            code="lease-under-maintenance",
            title="A lease is on a node under maintenance",
            severity="info",
            node=node.name,
            namespace=namespace,
            message=f"The lease {cluster.lease_name(namespace)} runs on a node under maintenance.",
            for_tenant=diagnosis,
            requests=_events(
                services,
                key=f"maintenance/{node.name}",
                reason="ProviderMaintenance",
                note=f"{diagnosis.cause} {diagnosis.next_step}",
                afterwards="The maintenance is over, or your service has left that machine.",
            ),
        )
