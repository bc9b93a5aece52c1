"""Support bundles: a live cluster's facts in one file, from which `check` gets the same findings.

A bundle contains facts, not Kubernetes objects, so it cannot leak what no fact has, such as a pod's
environment.
"""

import re
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from akash_ext.api.facts import Cluster, Pod
from akash_ext.api.findings import Finding
from akash_ext.api.report import Row, finding_row
from akash_ext.clock import real_time
from akash_ext.errors import InputError
from akash_ext.kube.control import Control
from akash_ext.kube.store import Store
from akash_ext.sources.decoding import Time, decode_shape
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.redaction import fit_to_show
from akash_ext.sources.world import World

BUNDLE = "AkashExtBundle"
_FORMAT = 1
_ADDRESS = re.compile(rb"akash1[a-z0-9]{3,}")
# `World` derives these fields from the pods, nodes and namespaces.
_DERIVED = ("nodes", "leases", "pending_pods", "sources", "findings")


class _Versioned(Struct):
    format: int


class Bundle(Struct, kw_only=True):
    kind: str = BUNDLE
    format: int = _FORMAT
    made_at: Time
    versions: dict[str, str | None] = {}
    findings: list[Row] = []
    """For human readers only. `check` evaluates the facts again."""
    cluster: Cluster
    namespaces: list[Namespace] = []
    pods: list[Pod] = []
    control: Control = Control()
    stored: dict[str, dict[str, Raw]] = {}
    """Records of the store, by prefix."""


def capture(world: World, stored: Mapping[str, Mapping[str, Any]]) -> Bundle:
    with world.lock:
        cluster, leases = world.cluster, world.leases
        nodes = {
            name: replace(node, address=None, lease_pods=(), other_pods=(), rejections=())
            for name, node in world.current_nodes().items()
        }
        sources = {
            name: replace(source, error=source.error and fit_to_show(source.error))
            for name, source in world.sources.items()
        }
        programs = {
            "provider": cluster.provider_pod,
            "inventory operator": cluster.inventory_operator,
        }
        bundle = Bundle(
            made_at=world.clock(),
            versions={"akash-ext": version("akash-ext")}
            | {name: pod.image if pod else None for name, pod in programs.items()},
            cluster=replace(cluster, nodes=nodes, sources=sources, leases={}),
            namespaces=[
                Namespace(name=name, lease=id, terminating=not leases.is_live(name))
                for name, id in leases.ids.items()
            ],
            pods=list(world.pods.by_uid.values()),
            control=replace(world.control, paused=None),
            stored={prefix: dict(records) for prefix, records in stored.items()},
        )
    own = {each.lease.provider.encode() for each in bundle.namespaces if each.lease}
    if cluster.chain and cluster.chain.provider:
        own.add(cluster.chain.provider.encode())
    return decode_bundle(_anonymise(msgspec.json.encode(bundle, enc_hook=dict), own))


def _anonymise(text: bytes, keep: set[bytes]) -> bytes:
    """Replaces tenants' addresses with serial numbers. A hash could be matched on the chain."""
    aliases = {address: address for address in keep}

    def alias(found: re.Match[bytes]) -> bytes:
        return aliases.setdefault(found[0], b"akash1tenant%032d" % (len(aliases) - len(keep) + 1))

    return _ADDRESS.sub(alias, text)


def encode(bundle: Bundle, findings: Iterable[Finding]) -> bytes:
    whole = replace(bundle, findings=list(map(finding_row, findings)))
    return msgspec.json.format(msgspec.json.encode(whole, enc_hook=dict), indent=1) + b"\n"


def decode_bundle(data: bytes | Raw) -> Bundle:
    if decode_shape(data, _Versioned, "bundle").format > _FORMAT:
        raise InputError("it is a bundle of a newer akash-ext; upgrade to read it")
    bundle = decode_shape(data, Bundle, "bundle")
    if not real_time(bundle.made_at):
        raise InputError("not a valid bundle: `made_at` is out of range")
    return bundle


def restore(bundle: Bundle, world: World, store: Store) -> None:
    cluster = bundle.cluster
    for prefix, records in bundle.stored.items():
        for key, record in records.items():
            store.put(prefix, key, record)
        try:
            store.read(prefix)
        except msgspec.DecodeError as error:
            raise InputError(f"not a valid bundle: its stored {prefix}: {error}") from None
    world.replace_leases(bundle.namespaces)
    world.set_control(bundle.control)
    for name, node in cluster.nodes.items():
        world.put_node(node)
        world.put_report(name, node.agent)
    world.replace_pods(bundle.pods)
    world.update(**{name: fact for name, fact in asdict(cluster).items() if name not in _DERIVED})
    for source in cluster.sources.values():
        world.set_source(source.name, source.state, source.error)
