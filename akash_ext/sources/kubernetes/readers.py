"""The cluster's own objects."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from akash_ext.facts import Node, Pod
from akash_ext.kube import api
from akash_ext.kube.contact import Contact
from akash_ext.kube.watch import list_all
from akash_ext.sources.kubernetes.nodes import decode_node
from akash_ext.sources.kubernetes.objects import Namespace, decode_namespace, decode_storage_class
from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.sources.reader import TableReader, WatchReader

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube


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


class StorageClassReader(TableReader[bool]):
    names = ("storage-classes",)
    kind = api.STORAGE_CLASSES
    decode = staticmethod(decode_storage_class)

    def publish(self, table: Mapping[str, bool]) -> None:
        self.world.update(storage_classes=table)


def list_nodes(kube: "Kube") -> list[Node]:
    """For the commands that need nothing else."""
    return [decode_node(raw) for raw in list_all(kube, api.NODES.path())]
