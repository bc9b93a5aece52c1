"""Pods by namespace and by node, so that one change costs the same in a cluster of any size."""

from collections import defaultdict
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from heapq import nlargest
from itertools import chain

from msgspec.structs import replace

from akash_ext.facts.nodes import Node
from akash_ext.facts.pods import Pod
from akash_ext.facts.resources import NOTHING

ENDED_PODS_PER_SERVICE = 20
REJECTIONS_PER_NODE = 100
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Group:
    """Pods by uid, with the totals of their requests."""

    __slots__ = ("dead", "ended", "live", "used")

    def __init__(self) -> None:
        self.live: dict[str, Pod] = {}
        self.ended: dict[str, Pod] = {}
        self.used = self.dead = NOTHING

    def __iter__(self) -> "chain[Pod]":
        return chain(self.live.values(), self.ended.values())

    def add(self, pod: Pod) -> None:
        (self.ended if pod.ended else self.live)[pod.uid] = pod

    def discard(self, pod: Pod) -> None:
        (self.ended if pod.ended else self.live).pop(pod.uid, None)

    def count(self, pod: Pod, times: int) -> None:
        if pod.ended:
            self.dead += pod.requests * times
        else:
            self.used += pod.requests * times


_EMPTY = Group()


class PodIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, Pod] = {}
        self.unplaced: dict[str, Pod] = {}
        self._by_namespace: dict[str, Group] = defaultdict(Group)
        self._by_node: dict[str, Group] = defaultdict(Group)

    def in_namespace(self, namespace: str) -> Group:
        return self._by_namespace.get(namespace, _EMPTY)

    def on_node(self, node: str) -> Group:
        return self._by_node.get(node, _EMPTY)

    def add(self, pod: Pod) -> None:
        self.by_uid[pod.uid] = pod
        self._by_namespace[pod.namespace].add(pod)
        if pod.node:
            self._by_node[pod.node].add(pod)
            self._by_node[pod.node].count(pod, 1)
        elif pod.reason == "Unschedulable" and not pod.ended and not pod.deleting:
            self.unplaced[pod.uid] = pod

    def discard(self, pod: Pod) -> None:
        del self.by_uid[pod.uid]
        self.unplaced.pop(pod.uid, None)
        _leave(self._by_namespace, pod.namespace, pod)
        if pod.node:
            self._by_node[pod.node].count(pod, -1)
            _leave(self._by_node, pod.node, pod)

    def shown_in_lease(self, namespace: str) -> tuple[Pod, ...]:
        group = self.in_namespace(namespace)
        ended: dict[str, list[Pod]] = defaultdict(list)
        for pod in group.ended.values():
            ended[pod.service].append(pod)
        newest = (_newest(pods, ENDED_PODS_PER_SERVICE) for pods in ended.values())
        return tuple(sorted(chain(group.live.values(), *newest), key=lambda pod: pod.name))

    def deletable(self, node: str, leases: Container[str]) -> list[Pod]:
        """Ended tenant pods that a controller has replaced, or will."""
        return [
            pod
            for pod in self.on_node(node).ended.values()
            if pod.controller_kind and not pod.deleting and pod.namespace in leases
        ]

    def with_pods(self, node: Node, leases: Container[str]) -> Node:
        group = self.on_node(node.name or "")
        rejected = (
            pod
            for pod in group.ended.values()
            if pod.reason == "UnexpectedAdmissionError" and pod.namespace in leases
        )
        return replace(
            node,
            used=group.used,
            lease_pods=tuple(pod for pod in group.live.values() if pod.namespace in leases),
            other_pods=tuple(pod for pod in group.live.values() if pod.namespace not in leases),
            dead=group.dead,
            dead_pods=len(self.deletable(node.name or "", leases)),
            rejections=tuple(_newest(rejected, REJECTIONS_PER_NODE)),
        )


def _leave(groups: dict[str, Group], key: str, pod: Pod) -> None:
    group = groups[key]
    group.discard(pod)
    if not group.live and not group.ended:
        del groups[key]


def _newest(pods: Iterable[Pod], count: int) -> list[Pod]:
    # Newest last is the usual order, and the heap's worst case.
    return nlargest(count, reversed(list(pods)), key=lambda pod: pod.created_at or _LONG_AGO)
