"""A node that is not Ready, told to the operator and to the tenants on it."""

from collections.abc import Iterator
from datetime import UTC, timedelta

from akash_ext import Cluster, Diagnosis, Finding, Node, Pod, PublishEvent, Severity

_LEASES_NAMED = 5
_NOT_YOURS = Diagnosis(
    cause="The machine that runs your service is down, or cut off from the provider's cluster.",
    side="provider",
    next_step="Nothing in your deployment needs to change. Wait, or deploy with another provider.",
)
_OVER = "The machine is up again, or your service no longer depends on it."


def node_down(node: Node, cluster: Cluster, patience: timedelta) -> Iterator[Finding]:
    # A file that holds only part of a node says nothing of its state.
    if node.ready or "Ready" not in node.conditions:
        return
    since = (
        f" since {node.ready_since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if node.ready_since else ""
    )
    by_lease = services_on(node, cluster)
    yield _for_the_operator(node, cluster, list(by_lease), since, patience)
    for namespace, services in by_lease.items():
        yield Finding(
            code="lease-on-down-node",
            severity="info",
            node=node.name,
            namespace=namespace,
            message=f"The lease {lease_name(namespace, cluster)} runs on a node that is down.",
            advice="See the node's own finding.",
            confirm_after=patience,
            for_tenant=_NOT_YOURS,
            requests=tuple(_event(node, pod, since) for pod in services.values()),
        )


def services_on(node: Node, cluster: Cluster) -> dict[str, dict[str, Pod]]:
    """By lease and service, one of its pods."""
    by_lease: dict[str, dict[str, Pod]] = {}
    for pod in sorted(node.lease_pods, key=lambda pod: (pod.namespace, pod.name)):
        if pod.namespace in cluster.leases:
            by_lease.setdefault(pod.namespace, {})[pod.service] = pod
    return by_lease


def _for_the_operator(
    node: Node, cluster: Cluster, leases: list[str], since: str, patience: timedelta
) -> Finding:
    names = ", ".join(lease_name(each, cluster) for each in leases[:_LEASES_NAMED])
    names += ", ..." * (len(leases) > _LEASES_NAMED)
    hit = f"{len(leases)} lease{'s' * (len(leases) > 1)}: {names}" if leases else "no lease"
    gpus = f"{node.expected_gpus or 'no'} GPU{'s' * (node.expected_gpus != 1)}"
    # One that is cordoned and empty has been taken down on purpose.
    severity: Severity = "critical" if leases else "info" if node.unschedulable else "warning"
    return Finding(
        code="node-down",
        severity=severity,
        node=node.name,
        message=f"{node.name} is not Ready{since}. It has {gpus} and {hit}.",
        advice="Check its power and network, then its kubelet."
        + f" The provider closes a lease that stays down {cluster.lease_timeout}." * bool(leases),
        details={
            "gpus": node.expected_gpus,
            "leases": [str(cluster.leases[each] or each) for each in leases],
        },
        confirm_after=patience,
    )


def _event(node: Node, pod: Pod, since: str) -> PublishEvent:
    return PublishEvent(
        key=f"node-down/{node.name}/{pod.service}",
        reason="ProviderNodeDown",
        note=f"{_NOT_YOURS.cause} It has been so{since or ' for a while'}. The fault is the "
        f"provider's, not yours. {_NOT_YOURS.next_step}",
        pod=pod.name,
        service=pod.service,
        keep_current=True,
        afterwards=_OVER,
    )


def lease_name(namespace: str, cluster: Cluster) -> str:
    lease = cluster.leases[namespace]
    return lease.brief if lease else namespace
