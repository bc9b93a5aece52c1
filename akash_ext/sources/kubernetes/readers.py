"""The readers of namespaces, nodes, pods, pod Events and storage classes."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING

from akash_ext.api.facts import Node, Pod
from akash_ext.config import Config
from akash_ext.errors import InputError, Unavailable
from akash_ext.kube import api
from akash_ext.kube.permissions import Permission
from akash_ext.kube.watch import Contact, list_all
from akash_ext.sources.kubernetes.nodes import decode_node
from akash_ext.sources.kubernetes.objects import Namespace, decode_namespace, decode_storage_class
from akash_ext.sources.kubernetes.pod_events import (
    decode_pod_events,
    is_being_created,
    may_have_failed_a_probe,
)
from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.sources.reader import Reader, TableReader, WatchReader
from akash_ext.sources.world import World
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

_EVENT_LISTS_PER_SECOND, _EVENT_LISTS_PER_CHECK = 5, 50
_USUAL_START, _LIST_EVENTS_AGAIN = timedelta(seconds=10), timedelta(seconds=30)


class NamespaceReader(WatchReader[Namespace]):
    names = ("kubernetes",)
    kind = api.NAMESPACES
    decode = staticmethod(decode_namespace)

    def follow(self, stop: threading.Event) -> None:
        self.world.contact = Contact(self.kube)
        super().follow(stop)

    def replace(self, items: list[Namespace]) -> None:
        self.world.replace_leases([each for each in items if each.lease])

    def put(self, item: Namespace) -> None:
        if item.lease:
            self.world.put_lease(item)
        else:
            self.remove(item)

    def remove(self, item: Namespace) -> None:
        self.world.remove_lease(item.name)


class NodeReader(WatchReader[Node]):
    names = ("kubernetes",)
    kind = api.NODES
    decode = staticmethod(decode_node)

    def replace(self, items: list[Node]) -> None:
        self.world.replace_nodes(items)

    def put(self, item: Node) -> None:
        self.world.put_node(item)

    def remove(self, item: Node) -> None:
        self.world.remove_node(item.name or "")


class PodReader(WatchReader[Pod]):
    names = ("kubernetes",)
    kind = api.PODS
    decode = staticmethod(decode_pod)

    def replace(self, items: list[Pod]) -> None:
        self.world.replace_pods(items)

    def put(self, item: Pod) -> None:
        self.world.put_pod(item)

    def remove(self, item: Pod) -> None:
        self.world.remove_pod(item)


class PodEventsReader(Reader):
    """Lists a pod's Events after an exit that a probe may explain, or while it is stuck.

    It serves tenants' pods and, for exits only, the provider and its inventory operator.
    It is not a source of its own: without it a diagnosis is less certain, and says so.
    """

    names = ()

    def __init__(self, kube: "Kube", config: Config, world: World) -> None:
        super().__init__(kube, config, world)
        self._listed: dict[tuple[str, str], datetime] = {}
        """When the Events were last listed, by the pod's uid and its latest exit."""

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield Permission("list", api.CORE_EVENTS)

    def read_once(self) -> None:
        """Does nothing, since the pods that need their Events are known only in `read_rest`."""

    def read_rest(self) -> None:
        with suppress(Unavailable, InputError):
            self._list_due(_EVENT_LISTS_PER_CHECK)

    def follow(self, stop: threading.Event) -> None:
        keep_trying(stop, lambda: self._list_due(_EVENT_LISTS_PER_SECOND))

    def _list_due(self, most: int) -> float:
        now = self.world.clock()
        own = filter(None, (self.world.cluster.provider_pod, self.world.cluster.inventory_operator))
        probed = [pod for pod in own if any(map(may_have_failed_a_probe, pod.exits))]
        pods = {
            (pod.uid, pod.last_exit.id if pod.last_exit else ""): pod
            for pod in (*probed, *self.world.pods_needing_events())
        }
        self._listed = {key: at for key, at in self._listed.items() if key in pods}
        # Pods whose Events were never listed come first, so that no lease can starve another.
        in_turn = sorted(pods, key=lambda key: (key in self._listed, self._listed.get(key, now)))
        for key in islice((k for k in in_turn if _is_due(pods[k], self._listed.get(k), now)), most):
            pod = pods[key]
            selector = {"fieldSelector": f"involvedObject.uid={pod.uid}"}
            items = list_all(self.kube, api.CORE_EVENTS.path(pod.namespace), selector)
            self.world.put_pod_events(pod.uid, decode_pod_events(items))
            self._listed[key] = now
        return 1


def _is_due(pod: Pod, listed_at: datetime | None, now: datetime) -> bool:
    if not is_being_created(pod):
        return listed_at is None
    if listed_at:
        return abs(now - listed_at) >= _LIST_EVENTS_AGAIN
    return pod.created_at is None or abs(now - pod.created_at) >= _USUAL_START


class StorageClassReader(TableReader[bool]):
    names = ("storage-classes",)
    kind = api.STORAGE_CLASSES
    decode = staticmethod(decode_storage_class)

    def publish(self, table: Mapping[str, bool]) -> None:
        self.world.update(storage_classes=table)


def list_nodes(kube: "Kube") -> list[Node]:
    """Lists the nodes, for commands that need no other facts."""
    return [decode_node(raw) for raw in list_all(kube, api.NODES.path())]
