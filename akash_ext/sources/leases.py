"""Tracks which namespaces are leases, and builds each `Lease` from its pods and history."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from akash_ext.api.facts import Exit, Lease, LeaseId, Pod
from akash_ext.api.findings import Diagnosis, Explain
from akash_ext.clock import Clock
from akash_ext.config import HistoryConfig
from akash_ext.sources.history import History, LeaseHistory
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.pod_index import PodIndex


class Author(NamedTuple):
    """The hook that gave a diagnosis."""

    plugin: str
    hook: str
    is_default: bool
    """The plugin is a built-in, whose diagnosis any other overrides."""


class Leases:
    def __init__(self, config: HistoryConfig, pods: PodIndex, clock: Clock) -> None:
        self.ids: dict[str, LeaseId | None] = {}
        """The leases by namespace, including those that are being deleted."""
        self.history = History(config, {})
        self.listed = False
        """Whether `ids` is complete, so that a lease that is not in it has ended."""
        self._ending: dict[str, datetime] = {}
        self._pod_diagnoses: dict[str, dict[Author, list[Explain]]] = {}
        self._config = config
        self._pods = pods
        self._clock = clock

    def names(self) -> set[str]:
        return {*self.ids, *self.history.leases}

    def live(self) -> dict[str, LeaseId | None]:
        live = self.ids.copy()
        for name in self._ending:
            del live[name]
        return live

    def is_live(self, namespace: str) -> bool:
        return namespace in self.ids and namespace not in self._ending

    def put(self, namespace: Namespace) -> bool:
        """Add or update a lease, and return whether anything changed."""
        name = namespace.name
        known = name in self.ids
        was_terminating = name in self._ending
        if known and self.ids[name] == namespace.lease and was_terminating == namespace.terminating:
            return False
        self.ids[name] = namespace.lease
        if namespace.terminating:
            self._ending.setdefault(name, self._clock())
        else:
            self._ending.pop(name, None)
        if not known:
            self._catch_up(name)
        if namespace.terminating:
            self._keep_ending(name)
        self._note_end(name)
        return True

    def remove(self, name: str) -> bool:
        known = name in self.ids
        if name not in self._ending:
            self._keep_ending(name)
        self.ids.pop(name, None)
        self._ending.pop(name, None)
        self._pod_diagnoses.pop(name, None)
        self._note_end(name)
        return known or name in self.history.leases

    def record(self, pod: Pod, previous: Pod | None) -> None:
        if pod.exits and pod.namespace in self.ids:
            seen = previous.exits if previous else ()
            name = pod.namespace
            self.history.record(name, self.ids[name], pod.exits, self._clock(), seen)
            self._note_end(name)

    def restore(self, stored: Mapping[str, LeaseHistory]) -> None:
        """Continue from stored history, adding the exits that its writer may have missed."""
        ours, self.history = self.history, History(self._config, stored)
        for name in self.ids:
            self._catch_up(name)
        for name, lease in ours.leases.items():
            self.history.record(name, lease.id, lease.exits, self._clock(), self._pod_exits(name))
            if lease.id and lease.ended_at:
                self.history.keep_ending(name, lease.id, lease.services)
        for name in list(self.history.leases):
            self._note_end(name)

    def explain_pods(
        self, namespace: str, author: Author, diagnoses: Mapping[str, Explain]
    ) -> None:
        """Replace the author's diagnoses of the lease's pods."""
        if of_pods := [each for uid, each in diagnoses.items() if uid in self._pods.by_uid]:
            self._pod_diagnoses.setdefault(namespace, {})[author] = of_pods
        else:
            self._pod_diagnoses.get(namespace, {}).pop(author, None)

    def pod_diagnoses(self, namespace: str) -> dict[str, Diagnosis]:
        """Returns the diagnoses of the lease's pods, by uid. The first plugin's counts."""
        by_author = self._pod_diagnoses.get(namespace, {})
        best_first = sorted(by_author, key=lambda author: author.is_default)
        return {e.subject: e.diagnosis for each in reversed(best_first) for e in by_author[each]}

    def lease(self, namespace: str) -> Lease | None:
        kept = self.history.leases.get(namespace)
        if namespace not in self.ids and kept is None:
            return None
        return Lease(
            namespace=namespace,
            id=self.ids.get(namespace) or (kept.id if kept else None),
            pods=self._pods.shown_in_lease(namespace),
            dead_pods=len(self._pods.in_namespace(namespace).ended),
            history=kept.exits if kept else (),
            exit_counts=dict(kept.counts) if kept else {},
            ended_at=(kept.ended_at if kept else None) or self._ending.get(namespace),
        )

    def _pod_exits(self, name: str) -> list[Exit]:
        return [exit for pod in self._pods.in_namespace(name) for exit in pod.exits]

    def _catch_up(self, name: str) -> None:
        self.history.record(name, self.ids[name], self._pod_exits(name), self._clock())

    def _keep_ending(self, name: str) -> None:
        if lease_id := self.ids.get(name):
            pods = self._pods.shown_in_lease(name)
            self.history.keep_ending(name, lease_id, (pod.service for pod in pods))

    def _note_end(self, name: str) -> None:
        if name in self.ids:
            self.history.set_ended(name, self._ending.get(name))
        elif self.listed:
            self.history.set_ended(name, self._clock())
