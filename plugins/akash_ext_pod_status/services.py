"""Splits a lease into its services, each with its diagnosed failures."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from akash_ext import Cluster, Diagnosis, Exit, Explain, Lease, LeaseTimeout, Pod
from akash_ext_pod_status.diagnosis import diagnose_exit, diagnose_waiting
from akash_ext_pod_status.waiting_causes import is_unschedulable, node_fault

# Long enough to hold three exits at the kubelet's longest back-off, which is five minutes.
_LOOP_WINDOW = timedelta(minutes=15)
_RESTARTS_IN_A_LOOP = 2
# A new pod's first attempts at its network or its volume often fail.
_NODE_SETS_UP = timedelta(minutes=1)


class Failure(Struct, frozen=True):
    exit: Exit
    diagnosis: Diagnosis


class WaitingPod(Struct, frozen=True):
    """A pod that cannot start."""

    pod: Pod
    diagnosis: Diagnosis
    patience: timedelta

    @property
    def overdue_at(self) -> datetime | None:
        return self.pod.created_at and self.pod.created_at + self.patience


class Service(Struct, frozen=True, kw_only=True):
    name: str
    pods: list[Pod]
    failures: list[Failure]
    """Oldest first. One of them may stand for rejected pods, which never ran."""
    waiting: list[WaitingPod]
    exit_count: int
    lease_timeout: LeaseTimeout
    history_url: str

    @property
    def stops(self) -> list[Failure]:
        return [failure for failure in self.failures if not failure.exit.rejected_pods]

    @property
    def rejection(self) -> Exit | None:
        return next((each.exit for each in self.failures if each.exit.rejected_pods), None)

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.ended and not pod.deleting]

    @property
    def running_since(self) -> datetime | None:
        """When its last replica came up, if all are running."""
        starts = [None if pod.init else pod.running_since for pod in self.live_pods]
        return max(filter(None, starts)) if starts and all(starts) else None

    @property
    def is_down(self) -> bool:
        """A container has stopped and is not back, or nothing has replaced its dead pods."""
        if self.pods and all(pod.ended and not pod.deleting for pod in self.pods):
            return True
        return any(pod.exits and not pod.running_since for pod in self.live_pods)

    def is_looping(self, now: datetime) -> bool:
        live = self.live_pods
        backing_off = (pod for pod in live if pod.waiting_reason == "CrashLoopBackOff")
        if any(pod.restart_count >= _RESTARTS_IN_A_LOOP for pod in backing_off):
            return True
        lately = sum(now < failure.exit.at + _LOOP_WINDOW for failure in self.stops)
        return lately > _RESTARTS_IN_A_LOOP * max(1, len(live))

    def is_being_rejected(self, now: datetime) -> bool:
        """A node has rejected one of its pods lately, and none has started since."""
        if not (rejection := self.rejection) or now >= rejection.at + _LOOP_WINDOW:
            return False
        starts = filter(None, (pod.running_since for pod in self.live_pods))
        return all(start < rejection.at for start in starts)

    def overdue(self, now: datetime) -> WaitingPod | None:
        return next((each for each in self.waiting if (each.overdue_at or now) <= now), None)

    def explanations(self, lease: Lease, cluster: Cluster, now: datetime) -> Iterator[Explain]:
        of_exits = {failure.exit.id: failure.diagnosis for failure in self.failures}
        of_waiting = {waiting.pod.uid: waiting.diagnosis for waiting in self.waiting}
        for pod in self.pods:
            if pod.uid in of_waiting:
                yield Explain(pod.uid, of_waiting[pod.uid])
            elif (exit := pod.last_exit) and not pod.oom_kill:
                diagnosis = of_exits.get(exit.id) or diagnose_exit(exit, lease, cluster, now)
                yield Explain(pod.uid, diagnosis)

    def wake_times(self, recent: timedelta) -> Iterator[datetime]:
        """Yields the times at which the service's findings may change without any new fact."""
        yield from (failure.exit.at + _LOOP_WINDOW for failure in self.failures)
        yield from (failure.exit.at + recent for failure in self.failures[-1:])
        yield from filter(None, (waiting.overdue_at for waiting in self.waiting))


def services_of(
    lease: Lease, cluster: Cluster, patience: timedelta, now: datetime
) -> Iterator[Service]:
    pods: dict[str, list[Pod]] = defaultdict(list)
    failures: dict[str, list[Failure]] = defaultdict(list)
    for pod in lease.pods:
        pods[pod.service or pod.container or pod.name].append(pod)
    for exit in lease.history:
        # New evidence clears a diagnosis, and may arrive between `diagnose` and this hook.
        diagnosis = exit.diagnosis or diagnose_exit(exit, lease, cluster, now)
        failures[exit.service].append(Failure(exit, diagnosis))
    for name in sorted({*pods, *failures}):
        waiting = [
            WaitingPod(pod, why, _patience_for(pod, patience))
            for pod in pods[name]
            if (why := diagnose_waiting(pod, cluster))
        ]
        stops = sum(not failure.exit.rejected_pods for failure in failures[name])
        yield Service(
            name=name,
            pods=pods[name],
            failures=failures[name],
            waiting=waiting,
            exit_count=max(lease.exit_counts.get(name, 0), stops),
            lease_timeout=cluster.lease_deadline,
            history_url=_history_url(lease, cluster),
        )


def _patience_for(pod: Pod, for_a_node: timedelta) -> timedelta:
    if is_unschedulable(pod):
        return for_a_node
    return _NODE_SETS_UP if node_fault(pod) else timedelta(0)


def _history_url(lease: Lease, cluster: Cluster) -> str:
    if not (id := lease.id) or not cluster.tenant_public_url:
        return ""
    return f"{cluster.tenant_public_url}/lease/{id.dseq}/{id.gseq}/{id.oseq}/pods"
