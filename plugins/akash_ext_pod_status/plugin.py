"""The settings and hooks. Each service's failures are diagnosed, and published to its tenant."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import (
    Cluster,
    Diagnosis,
    Exit,
    Lease,
    Memory,
    Remember,
    Result,
    Seconds,
    Wake,
    hookimpl,
    recall,
)
from akash_ext_pod_status.diagnosis import diagnose_exit
from akash_ext_pod_status.events import EventPlan, Published
from akash_ext_pod_status.findings import findings_about, killed_processes
from akash_ext_pod_status.placement import unplaceable_findings
from akash_ext_pod_status.services import services_of


class PodStatus(Struct, frozen=True, kw_only=True):
    single_events_per_hour: Annotated[int, Meta(ge=0, le=60)] = 3
    """How many of a service's exits get an Event each. The rest go into its summary."""
    recent_seconds: Seconds = 3600
    """How long after an exit its finding is a warning."""
    unschedulable_seconds: Seconds = 15
    """How long a new pod may wait for a node, as it does while its volume is made."""

    @hookimpl
    def cluster_health(self, cluster: Cluster) -> Iterator[Result]:
        return unplaceable_findings(cluster)

    @hookimpl
    def diagnose(self, exit: Exit, lease: Lease, cluster: Cluster, now: datetime) -> Diagnosis:
        return diagnose_exit(exit, lease, cluster, now)

    @hookimpl
    def pod_status(
        self, lease: Lease, cluster: Cluster, memory: Memory, now: datetime
    ) -> Iterator[Result]:
        recent = timedelta(seconds=self.recent_seconds)
        patience = timedelta(seconds=self.unschedulable_seconds)
        if not lease.ended_at:
            yield from killed_processes(lease, cluster, recent, now)
        for service in services_of(lease, cluster, patience, now):
            yield from service.explanations(lease, cluster, now)
            if lease.ended_at or not (service.failures or service.waiting or memory):
                continue
            before = recall(memory, service.name, Published)
            plan = EventPlan.after(before, service, self.single_events_per_hour, now)
            yield from findings_about(plan, lease, cluster, recent)
            if plan.published != before and cluster.knows("kubernetes"):
                yield Remember(
                    service.name, None if plan.published == Published() else plan.published
                )
            wake_times = (*service.wake_times(recent), *plan.published.wake_times())
            yield from (Wake(at) for at in wake_times if at > now)
