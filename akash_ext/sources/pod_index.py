"""Pods by namespace and by node, so that one change costs the same in a cluster of any size."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from datetime import UTC, datetime
from itertools import chain, islice

from msgspec.structs import replace

from akash_ext.api.facts import NOTHING, Node, Pod
from akash_ext.sources.kubernetes.pod_events import is_being_created, may_have_failed_a_probe

ENDED_PODS_PER_SERVICE = 20
REJECTIONS_PER_NODE = 100
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Group:
    """Pods by uid."""

    __slots__ = ("ended", "live")

    def __init__(self) -> None:
        self.live: dict[str, Pod] = {}
        self.ended: dict[str, Pod] = {}

    def __iter__(self) -> Iterator[Pod]:
        return chain(self.live.values(), self.ended.values())

    def __bool__(self) -> bool:
        return bool(self.live or self.ended)

    def add(self, pod: Pod) -> None:
        (self.ended if pod.ended else self.live)[pod.uid] = pod

    def discard(self, pod: Pod) -> None:
        del (self.ended if pod.ended else self.live)[pod.uid]


class _InNamespace(Group):
    """A namespace's pods. Ended pods are kept sorted, since a storm leaves thousands of them."""

    __slots__ = ("ended_by_service",)

    def __init__(self) -> None:
        super().__init__()
        self.ended_by_service: dict[str, list[Pod]] = {}

    def add(self, pod: Pod) -> None:
        super().add(pod)
        if pod.ended:
            insort(self.ended_by_service.setdefault(pod.service, []), pod, key=_age)

    def discard(self, pod: Pod) -> None:
        super().discard(pod)
        if pod.ended:
            _remove_sorted(self.ended_by_service[pod.service], pod)


class _OnNode(Group):
    __slots__ = ("dead", "disposable", "overhead", "rejections", "used")

    def __init__(self) -> None:
        super().__init__()
        self.used = self.overhead = self.dead = NOTHING
        self.rejections: list[Pod] = []
        self.disposable: Counter[str] = Counter()
        """By namespace."""

    def add(self, pod: Pod) -> None:
        super().add(pod)
        self._count(pod, 1)
        if _was_rejected(pod):
            insort(self.rejections, pod, key=_age)

    def discard(self, pod: Pod) -> None:
        super().discard(pod)
        self._count(pod, -1)
        if _was_rejected(pod):
            _remove_sorted(self.rejections, pod)

    def _count(self, pod: Pod, times: int) -> None:
        if not pod.ended:
            self.used += pod.requests if times == 1 else pod.requests * times
            if pod.overhead:
                self.overhead += pod.overhead * times
            return
        self.dead += (pod.requests - pod.overhead) * times
        if _is_disposable(pod):
            self.disposable[pod.namespace] += times
            if not self.disposable[pod.namespace]:
                del self.disposable[pod.namespace]


class PodIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, Pod] = {}
        self.unplaced: dict[str, Pod] = {}
        self.needing_events: dict[str, Pod] = {}
        self._by_namespace: dict[str, _InNamespace] = defaultdict(_InNamespace)
        self._by_node: dict[str, _OnNode] = defaultdict(_OnNode)

    def in_namespace(self, namespace: str) -> _InNamespace:
        return self._by_namespace.get(namespace) or _InNamespace()

    def on_node(self, node: str) -> _OnNode:
        return self._by_node.get(node) or _OnNode()

    def add(self, pod: Pod) -> None:
        self.by_uid[pod.uid] = pod
        self._by_namespace[pod.namespace].add(pod)
        if is_being_created(pod) or any(map(may_have_failed_a_probe, pod.exits)):
            self.needing_events[pod.uid] = pod
        if pod.node:
            self._by_node[pod.node].add(pod)
        elif pod.reason == "Unschedulable" and not pod.ended and not pod.deleting:
            self.unplaced[pod.uid] = pod

    def discard(self, pod: Pod) -> None:
        del self.by_uid[pod.uid]
        self.unplaced.pop(pod.uid, None)
        self.needing_events.pop(pod.uid, None)
        for groups, key in ((self._by_namespace, pod.namespace), (self._by_node, pod.node)):
            if key is not None:
                groups[key].discard(pod)
                if not groups[key]:
                    del groups[key]

    def shown_in_lease(self, namespace: str) -> tuple[Pod, ...]:
        group = self.in_namespace(namespace)
        newest = (pods[-ENDED_PODS_PER_SERVICE:] for pods in group.ended_by_service.values())
        return tuple(sorted(chain(group.live.values(), *newest), key=lambda pod: pod.name))

    def deletable(self, node: str, leases: Container[str], most: int) -> tuple[Pod, ...]:
        ended = self.on_node(node).ended.values()
        return tuple(
            islice((p for p in ended if _is_disposable(p) and p.namespace in leases), most)
        )

    def with_pods(self, node: Node, leases: Container[str]) -> Node:
        group = self.on_node(node.name or "")
        rejected = (pod for pod in reversed(group.rejections) if pod.namespace in leases)
        return replace(
            node,
            used=group.used,
            overhead=group.overhead,
            lease_pods=tuple(pod for pod in group.live.values() if pod.namespace in leases),
            other_pods=tuple(pod for pod in group.live.values() if pod.namespace not in leases),
            dead=group.dead,
            dead_pods=sum(count for name, count in group.disposable.items() if name in leases),
            rejections=tuple(islice(rejected, REJECTIONS_PER_NODE)),
        )


def _is_disposable(pod: Pod) -> bool:
    """Returns whether the pod has ended and its controller has replaced it, or will."""
    return pod.ended and pod.controller_kind is not None and not pod.deleting


def _was_rejected(pod: Pod) -> bool:
    return pod.ended and pod.reason == "UnexpectedAdmissionError"


def _age(pod: Pod) -> tuple[datetime, str]:
    return pod.created_at or _LONG_AGO, pod.uid


def _remove_sorted(in_order: list[Pod], pod: Pod) -> None:
    del in_order[bisect_left(in_order, _age(pod), key=_age)]
