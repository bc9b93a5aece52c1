"""The collections that we follow, and the sources that they make up."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from akash_ext.config.schema import Config
from akash_ext.decode.agent_report import ROLE_AGENT, Heartbeat, decode_heartbeat
from akash_ext.decode.nodes import decode_node
from akash_ext.decode.objects import Namespace, decode_namespace, decode_storage_class
from akash_ext.decode.pods import decode_pod
from akash_ext.decode.provider_workload import ProviderWorkload, decode_provider_workload
from akash_ext.facts.nodes import Node
from akash_ext.facts.pods import Pod
from akash_ext.facts.provider import LeaseTimeout
from akash_ext.kube import api
from akash_ext.kube.client import Kube
from akash_ext.kube.watch import Collection, Watch
from akash_ext.labels import ROLE
from akash_ext.sources.world import World
from akash_ext.state import control
from akash_ext.state.shelf import DAMAGED, Damaged, Document, NewerFormat

T = TypeVar("T")
WAITING = "waiting for a first answer"


class KubernetesSources:
    def __init__(self, kube: Kube, config: Config, world: World) -> None:
        self.set_aside: tuple[str, ...] = ()
        """Names of the damaged ConfigMaps that a person has yet to look at."""
        self.control_error: Damaged | NewerFormat | None = None
        self._world = world
        self._errors: dict[str, dict[str, str | None]] = {}
        self.watches: list[Watch[Any]] = []
        for source, collection in self._collections(config):
            self._errors.setdefault(source, {})[collection.path] = WAITING
            world.set_source(source, "unknown", WAITING)
            report = partial(self._report, source, collection.path)
            self.watches.append(Watch(kube, collection, report))

    def _report(self, source: str, path: str, error: str | None) -> None:
        with self._world.lock:
            self._errors[source][path] = error
            errors = sorted(filter(None, self._errors[source].values()), key=WAITING.__eq__)
            self._world.set_source(source, "unknown" if errors else "ok", next(iter(errors), None))

    def _collections(self, config: Config) -> list[tuple[str, Collection[Any]]]:
        world, ours, provider = self._world, config.state.namespace, config.provider
        namespaces = Collection(
            api.NAMESPACES.path(),
            decode_namespace,
            lambda found: world.replace_leases([each for each in found if each.lease]),
            self._put_namespace,
            lambda namespace: world.remove_lease(namespace.name),
        )
        classes = _table(
            api.STORAGE_CLASSES.path(),
            decode_storage_class,
            lambda found: world.update(storage_classes=found),
            {},
        )
        workload = _table(
            api.STATEFUL_SETS.path(provider.namespace),
            decode_provider_workload,
            self._set_workload,
            {"fieldSelector": f"metadata.name={provider.name}"},
        )
        orders = _table(
            api.CONFIG_MAPS.path(ours),
            _decode_document,
            self._set_documents,
            {"labelSelector": f"{ROLE} in ({control.ROLE},{DAMAGED})"},
        )
        return [
            ("kubernetes", namespaces),
            ("kubernetes", node_collection(world)),
            ("kubernetes", pod_collection(world)),
            ("agents", agent_collection(world, ours)),
            ("storage-classes", classes),
            ("provider-workload", workload),
            ("state", orders),
        ]

    def _put_namespace(self, namespace: Namespace) -> None:
        if namespace.lease:
            self._world.put_lease(namespace)
        else:
            self._world.remove_lease(namespace.name)

    def _set_workload(self, found: dict[str, ProviderWorkload]) -> None:
        workload = next(iter(found.values()), None)
        self._world.update(
            provider_stopped=bool(workload and workload.replicas == 0),
            lease_timeout=workload.lease_timeout if workload else LeaseTimeout(),
        )

    def _set_documents(self, documents: dict[str, Document]) -> None:
        self.set_aside = tuple(sorted(n for n, d in documents.items() if d.role == DAMAGED))
        found = documents.get(control.NAME)
        try:
            said = found.content(control.Control) if found else control.Control()
            self.control_error = None
        except (Damaged, NewerFormat) as error:
            said, self.control_error = self._world.control, error
        self._world.set_control(said)


def node_collection(world: World) -> Collection[Node]:
    def remove(node: Node) -> None:
        world.remove_node(node.name or "")

    return Collection(api.NODES.path(), decode_node, world.replace_nodes, world.put_node, remove)


def pod_collection(world: World, selectors: Mapping[str, str] | None = None) -> Collection[Pod]:
    path, only = api.PODS.path(), selectors or {}
    return Collection(path, decode_pod, world.replace_pods, world.put_pod, world.remove_pod, only)


def agent_collection(world: World, namespace: str) -> Collection[Heartbeat]:
    def replace(beats: list[Heartbeat]) -> None:
        with world.lock:
            for node in world.agents.reports.keys() - {beat.node for beat in beats}:
                world.put_report(node, None)
            for beat in beats:
                world.put_heartbeat(beat)

    return Collection(
        api.LEASES.path(namespace),
        decode_heartbeat,
        replace,
        world.put_heartbeat,
        lambda beat: world.put_report(beat.node, None),
        {"labelSelector": f"{ROLE}={ROLE_AGENT}"},
    )


def _decode_document(raw: Raw) -> tuple[str, Document]:
    document = Document(msgspec.json.decode(raw))
    return document.name, document


def _table(
    path: str,
    decode: Callable[[Raw], tuple[str, T]],
    publish: Callable[[dict[str, T]], None],
    selectors: dict[str, str],
) -> Collection[tuple[str, T]]:
    """A collection so small that it is handed over whole on every change."""
    table: dict[str, T] = {}

    def replace(items: list[tuple[str, T]]) -> None:
        table.clear()
        table.update(items)
        publish(dict(table))

    def put(item: tuple[str, T]) -> None:
        replace([*table.items(), item])

    def remove(item: tuple[str, T]) -> None:
        replace([kept for kept in table.items() if kept[0] != item[0]])

    return Collection(path, decode, replace, put, remove, selectors)
