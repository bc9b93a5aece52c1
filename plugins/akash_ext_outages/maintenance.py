"""Telling the tenants of a node that is under maintenance."""

from collections.abc import Iterator
from datetime import UTC

from akash_ext import Cluster, Diagnosis, Finding, Node, PublishEvent
from akash_ext_outages.nodes import lease_name, services_on


def node_under_maintenance(node: Node, cluster: Cluster) -> Iterator[Finding]:
    if not node.maintenance_until:
        return
    told = Diagnosis(
        cause="The provider is working on the machine that runs your service, until about "
        f"{node.maintenance_until.astimezone(UTC):%Y-%m-%dT%H:%MZ}.",
        side="provider",
        next_step="Your service may be restarted. Save your work outside this lease.",
    )
    for namespace, services in services_on(node, cluster).items():
        yield Finding(
            code="lease-under-maintenance",
            severity="info",
            node=node.name,
            namespace=namespace,
            message=f"The lease {lease_name(namespace, cluster)} runs on a node under maintenance.",
            for_tenant=told,
            requests=tuple(
                PublishEvent(
                    key=f"maintenance/{node.name}/{pod.service}",
                    reason="ProviderMaintenance",
                    note=f"{told.cause} {told.next_step}",
                    pod=pod.name,
                    service=pod.service,
                    keep_current=True,
                    afterwards="The maintenance is over, or your service has left that machine.",
                )
                for pod in services.values()
            ),
        )
