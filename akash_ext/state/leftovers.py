"""Finding what akash-ext has left in a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from akash_ext.decode.nodes import decode_node
from akash_ext.decode.shapes import Metadata, Shape, decode_shape
from akash_ext.facts.nodes import Node
from akash_ext.kube import api
from akash_ext.kube.api import Kind
from akash_ext.kube.client import Kube
from akash_ext.kube.watch import list_all
from akash_ext.labels import ROLE
from akash_ext.state import election


@dataclass(frozen=True)
class Leftover:
    kind: Kind
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return self.kind.path(self.namespace, self.name)


class _Object(Shape):
    metadata: Metadata


def list_nodes(kube: Kube) -> list[Node]:
    return [decode_node(raw) for raw in list_all(kube, api.NODES.path())]


def leftovers(kube: Kube, namespace: str) -> Iterator[Leftover]:
    places = [(kind, namespace) for kind in (api.PODS, api.CONFIG_MAPS, api.LEASES)]
    for kind, where in (*places, (api.EVENTS, None)):
        for raw in list_all(kube, kind.path(where), {"labelSelector": ROLE}):
            metadata = decode_shape(raw, _Object, kind.plural).metadata
            yield Leftover(kind, metadata.namespace, metadata.name)


def running_leader(kube: Kube, namespace: str) -> str | None:
    spec = (kube.find(api.LEASES.path(namespace, election.NAME)) or {}).get("spec", {})
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return None
    lasts = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    alive = datetime.fromisoformat(spec["renewTime"]) + lasts > kube.server_time()
    return str(spec["holderIdentity"]) if alive else None
