"""Saved files as facts. A source that no file speaks for stays `absent`."""

import os
from collections.abc import Iterable, Iterator

from msgspec import Raw

from akash_ext.errors import InputError
from akash_ext.facts import Node
from akash_ext.sources.files import formats
from akash_ext.sources.files.documents import Documents
from akash_ext.sources.files.limits import BLOCK_BYTES, JSON_BYTES, YAML_BYTES
from akash_ext.sources.files.merging import Saved
from akash_ext.sources.files.splitting import split_parts
from akash_ext.sources.files.text import STDIN, clean, clean_whole, peek, read_chunks
from akash_ext.sources.kubernetes.objects import Namespace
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
        bidding=saved.bidding,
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


_GLANCE_BYTES = 16 * 2**10


def read_file(saved: Saved, path: str) -> None:
    """Raises `InputError`, which names the file and quotes nothing of it."""
    name = "standard input" if path == STDIN else path
    try:
        _read(saved, name, *peek(read_chunks(path)))
        return
    except InputError as error:
        cause = str(error)
    except MemoryError:
        cause = "there is not enough memory to read it"
    raise InputError(f"{name}: {cause}")


def _read(saved: Saved, name: str, first: bytes, chunks: Iterator[bytes]) -> None:
    if form := formats.other_form(first):
        raise InputError(form)
    is_whole = len(first) < BLOCK_BYTES
    # Recognising is slow beside reading, so a long file's first few lines get their chance.
    for size in (len(first),) if is_whole else (_GLANCE_BYTES, len(first)):
        head = clean(first[:size])
        start, is_yaml = formats.document_start(head) or (None, False)
        # What stands before a document decides, since a long log may quote one.
        readers = formats.readers_for(head[:start])
        if readers or start is not None:
            break
    if readers and not is_whole:
        formats.stream(readers[0], saved, chunks)
    elif start is not None or (not readers and formats.ANY_JSON.search(head)):
        limit, form = (YAML_BYTES, "YAML") if is_yaml else (JSON_BYTES, "JSON")
        _read_parts(saved, name, split_parts(clean_whole(chunks, limit, form)))
    elif readers:
        for reader in readers:
            reader(saved, [head + b"\n"])
    else:
        raise InputError(formats.why_unrecognised(head))


def _read_parts(saved: Saved, name: str, parts: Iterable[Raw | bytes]) -> None:
    """A saved terminal session can hold logs between its documents."""
    documents, has_logs = Documents(saved, name), False
    for part in parts:
        if isinstance(part, Raw):
            documents.read(part)
            continue
        for reader in formats.readers_for(part[:BLOCK_BYTES]):
            reader(saved, [part + b"\n"])
            has_logs = True
    if not documents.understood and not has_logs:
        raise InputError(documents.why_not_understood())
