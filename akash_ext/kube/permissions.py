"""RBAC permissions, and checking which of them are missing."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from akash_ext.kube.api import Kind
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

_REVIEWS = Kind("authorization.k8s.io", "selfsubjectaccessreviews")
_RECHECK_SECONDS = 30


class Permission(Struct, frozen=True):
    verb: str
    kind: Kind
    namespace: str | None = None
    name: str | None = None
    subresource: str | None = None

    def __str__(self) -> str:
        resource = ".".join(filter(None, (self.kind.plural, self.kind.group)))
        resource += f"/{self.subresource}" if self.subresource else ""
        resource += f" named {self.name}" if self.name else ""
        where = f"in namespace {self.namespace}" if self.namespace else "cluster-wide"
        return f"{self.verb} {resource} {where}"


class PermissionCheck:
    """Checks every permission at start-up, and afterwards only those that were missing."""

    def __init__(
        self, kube: "Kube", needed: Iterable[Permission], on_change: Callable[[], None]
    ) -> None:
        self.missing: tuple[str, ...] = ()
        self.has_checked = False
        self._kube = kube
        self._unconfirmed = list(dict.fromkeys(needed))
        self._on_change = on_change

    def run(self, stop: threading.Event) -> None:
        # Errors are ignored here: the sources already report an unreachable API server.
        keep_trying(stop, self._ask)

    def _ask(self) -> float | None:
        self._unconfirmed = [r for r in self._unconfirmed if not _is_granted(self._kube, r)]
        self.missing, self.has_checked = tuple(map(str, self._unconfirmed)), True
        self._on_change()
        return _RECHECK_SECONDS if self.missing else None


def _is_granted(kube: "Kube", permission: Permission) -> bool:
    attributes = {
        "verb": permission.verb,
        "group": permission.kind.group,
        "resource": permission.kind.plural,
        "subresource": permission.subresource,
        "namespace": permission.namespace,
        "name": permission.name,
    }
    review = kube.create(_REVIEWS.path(), {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
