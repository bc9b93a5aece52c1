"""Rights on the API server, and finding out which of them we lack."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from akash_ext.kube.api import Kind
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

_REVIEWS = Kind("authorization.k8s.io", "selfsubjectaccessreviews")
_RECHECK_SECONDS = 30


@dataclass(frozen=True)
class Permission:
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
    """Asks at the start, and then only about what was missing."""

    def __init__(
        self, kube: "Kube", needed: Iterable[Permission], on_change: Callable[[], None]
    ) -> None:
        self.missing: tuple[str, ...] = ()
        self._kube = kube
        self._unconfirmed = list(dict.fromkeys(needed))
        self._on_change = on_change

    def run(self, stop: threading.Event) -> None:
        # An error is passed over: the sources tell of an API server that does not answer.
        keep_trying(stop, self._ask)

    def _ask(self) -> float | None:
        self._unconfirmed = [r for r in self._unconfirmed if not _is_granted(self._kube, r)]
        self.missing = tuple(map(str, self._unconfirmed))
        self._on_change()
        return _RECHECK_SECONDS if self.missing else None


def _is_granted(kube: "Kube", right: Permission) -> bool:
    attributes = {
        "verb": right.verb,
        "group": right.kind.group,
        "resource": right.kind.plural,
        "subresource": right.subresource,
        "namespace": right.namespace,
        "name": right.name,
    }
    review = kube.create(_REVIEWS.path(), {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
