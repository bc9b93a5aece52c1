"""What `provider-services lease-status` prints."""

from msgspec import Raw, Struct

from akash_ext.errors import InputError
from akash_ext.offline.merging import Saved
from akash_ext.sources.decoding import decode_shape


class _Service(Struct):
    total: int
    available: int = 0


class _LeaseStatus(Struct):
    services: dict[str, _Service]


def read_lease_status(saved: Saved, document: Raw) -> bool:
    """False for other documents with `services`, such as an SDL."""
    try:
        services = decode_shape(document, _LeaseStatus, "lease status").services
    except InputError:
        return False
    saved.replicas |= {name: (each.available, each.total) for name, each in services.items()}
    return bool(services)
