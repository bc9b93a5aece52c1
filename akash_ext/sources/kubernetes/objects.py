"""The small Kubernetes objects: namespaces and storage classes."""

from sys import intern

from msgspec import Raw, Struct

from akash_ext.api.facts import LeaseId
from akash_ext.labels import AKASH, LEASE_ID
from akash_ext.sources.decoding import Shape, decode_shape
from akash_ext.sources.kubernetes.shapes import Metadata


class Namespace(Struct, frozen=True, kw_only=True):
    name: str
    lease: LeaseId | None = None
    terminating: bool = False


class _Object(Shape):
    metadata: Metadata


def decode_namespace(data: bytes | Raw) -> Namespace:
    metadata = decode_shape(data, _Object, "namespace").metadata
    return Namespace(
        name=intern(metadata.name),
        lease=_lease_id(metadata.labels or {}),
        terminating=metadata.deletion_timestamp is not None,
    )


def _lease_id(labels: dict[str, str]) -> LeaseId | None:
    try:
        return LeaseId(
            owner=intern(labels[LEASE_ID + "owner"]),
            dseq=int(labels[LEASE_ID + "dseq"]),
            gseq=int(labels[LEASE_ID + "gseq"]),
            oseq=int(labels[LEASE_ID + "oseq"]),
            provider=intern(labels[LEASE_ID + "provider"]),
        )
    except (KeyError, ValueError):
        return None


def decode_storage_class(data: bytes | Raw) -> tuple[str, bool]:
    """Returns the storage class's name, and whether it is labelled for Akash."""
    metadata = decode_shape(data, _Object, "storage class").metadata
    return metadata.name, (metadata.labels or {}).get(AKASH) == "true"
