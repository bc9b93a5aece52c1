"""A lease as its tenant sees it, from the endpoint, and its operator, from `akash-ext lease`."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import asdict

from akash_ext.engine.rows import Row, pod_row, time_or_null
from akash_ext.facts.leases import Lease, LeaseId
from akash_ext.facts.pods import Diagnosis, Exit
from akash_ext.sources.world import World
from akash_ext.tokens.claims import EVERYTHING


@dataclass(frozen=True)
class LeaseView:
    lease: Lease
    pod_diagnoses: Mapping[str, Diagnosis]

    @classmethod
    def of(cls, world: World, namespace: str) -> "LeaseView | None":
        with world.lock:
            lease = world.leases.lease(namespace)
            return cls(lease, world.leases.pod_diagnoses(namespace)) if lease else None

    def pods(self, now: datetime, services: Container[str] = EVERYTHING) -> list[Row]:
        restarts = self.service_restarts()
        return [
            pod_row(pod, now)
            | {
                "service_restarts": restarts[pod.service],
                "diagnosis": _diagnosis_row(self.pod_diagnoses.get(pod.uid)),
            }
            for pod in self.lease.pods
            if pod.service in services
        ]

    def history(self, services: Container[str] = EVERYTHING) -> list[Row]:
        """Oldest first."""
        return [self._exit_row(exit) for exit in self.lease.history if exit.service in services]

    def service_restarts(self) -> Counter[str]:
        """Over all of a service's pods, gone or not. A new pod's own count starts from 0."""
        of_pods: Counter[str] = Counter()
        for pod in self.lease.pods:
            of_pods[pod.service] += pod.restart_count
        return of_pods | Counter(self.lease.exit_counts)

    def _exit_row(self, exit: Exit) -> Row:
        # Not the kubelet's message, which can name other tenants' pods.
        return {
            "namespace": self.lease.namespace,
            "name": exit.pod,
            "service": exit.service,
            "container": exit.container,
            "node": exit.node,
            "restart_count": exit.restart_count,
            "exit_code": exit.exit_code,
            "reason": exit.reason,
            "oom": exit.oom,
            "at": time_or_null(exit.at),
            "started_at": time_or_null(exit.started_at),
            "finished_at": time_or_null(exit.finished_at),
            "restarted_at": time_or_null(exit.restarted_at),
            "memory_limit": exit.limits.memory or None,
            "diagnosis": _diagnosis_row(exit.diagnosis),
        }


def lease_ids(world: World) -> dict[str, LeaseId]:
    """By namespace: the live leases, and the ended ones that have a history."""
    with world.lock:
        remembered = {name: kept.id for name, kept in world.leases.history.leases.items()}
        return {name: id for name, id in (remembered | world.leases.ids).items() if id}


def _diagnosis_row(diagnosis: Diagnosis | None) -> Row | None:
    return asdict(diagnosis) if diagnosis else None
