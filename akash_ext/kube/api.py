"""The Kubernetes resource kinds that akash-ext uses, and API server errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from akash_ext.errors import Unavailable
from akash_ext.text import clip, printable


class ApiError(Unavailable):
    """An error status from the API server."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"Kubernetes answered {status}: {clip(printable(message), 400)}")
        self.status = status


def is_forbidden(error: Exception | None) -> bool:
    return isinstance(error, ApiError) and error.status == 403


@contextmanager
def tolerate(*statuses: int) -> Iterator[None]:
    """Ignores statuses that mean that the work is already done, such as 404 on a delete."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Kind(Struct, frozen=True):
    """A Kubernetes resource kind and its API paths."""

    group: str
    plural: str

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = f"/apis/{self.group}/v1" if self.group else "/api/v1"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


CONFIG_MAPS = Kind("", "configmaps")
CORE_EVENTS = Kind("", "events")
EVENTS = Kind("events.k8s.io", "events")
LEASES = Kind("coordination.k8s.io", "leases")
NAMESPACES = Kind("", "namespaces")
NODES = Kind("", "nodes")
PODS = Kind("", "pods")
SERVICES = Kind("", "services")
STATEFUL_SETS = Kind("apps", "statefulsets")
STORAGE_CLASSES = Kind("storage.k8s.io", "storageclasses")
