"""Saved files as facts. A source that no file speaks for stays `absent`."""

import os
from collections.abc import Iterable

from akash_ext.decode.objects import Namespace
from akash_ext.facts.nodes import Node
from akash_ext.files.reading import read_file
from akash_ext.files.saved import Saved
from akash_ext.sources.world import World


def load_files(world: World, paths: Iterable[str | os.PathLike[str]]) -> None:
    """`-` is stdin. Raises `InputError`, naming the file."""
    saved = Saved()
    for path in dict.fromkeys(os.fspath(path) for path in paths):
        read_file(saved, path)
    world.replace_leases(_leases(saved))
    for node in (*_implied_nodes(saved), *saved.nodes):
        world.put_node(node)
    for pod in saved.pods:
        world.put_pod(pod)
    for beat in saved.heartbeats:
        world.put_heartbeat(beat)
    if saved.report:
        world.put_node(Node(name=None))
        world.put_report("", saved.report)
    world.update(
        status=saved.status,
        inventory=saved.inventory,
        storage_classes=saved.storage_classes,
        orders=tuple(saved.orders.values()),
    )
    for source in saved.sources:
        world.set_source(source, "ok")


def _leases(saved: Saved) -> list[Namespace]:
    """Without its namespace a pod goes by its labels. If none has any, all were meant."""
    labelled = [pod for pod in saved.pods if pod.service]
    missing = {pod.namespace for pod in labelled or saved.pods} - saved.namespaces.keys()
    known = [namespace for namespace in saved.namespaces.values() if namespace.lease]
    return [*known, *(Namespace(name=name) for name in sorted(missing))]


def _implied_nodes(saved: Saved) -> list[Node]:
    """Those that there is something to judge about, even if no file holds the node itself."""
    rejecting = (pod.node for pod in saved.pods if pod.reason == "UnexpectedAdmissionError")
    names = {*rejecting, *(beat.node for beat in saved.heartbeats)}
    return [Node(name=name) for name in names if name]
