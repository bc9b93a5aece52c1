"""The rights that a configuration needs, and which of them we lack. The chart grants the same."""

from collections.abc import Iterator
from dataclasses import dataclass

from akash_ext.config.schema import Config
from akash_ext.kube import api
from akash_ext.kube.api import Kind
from akash_ext.kube.client import Kube

_REVIEWS = Kind("authorization.k8s.io", "selfsubjectaccessreviews")
_LEADER_LEASE, _REFRESH_POD = "akash-ext-leader", "akash-ext-refresh"


@dataclass(frozen=True)
class Right:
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


def needed_rights(config: Config) -> Iterator[Right]:
    ours, provider, allow = config.state.namespace, config.provider, config.actions.allow
    for verb in ("list", "watch"):
        for kind in (api.NAMESPACES, api.NODES, api.PODS, api.STORAGE_CLASSES):
            yield Right(verb, kind)
        yield Right(verb, api.STATEFUL_SETS, provider.namespace, provider.name)
    for verb in ("get", "list", "watch", "create", "update"):
        yield Right(verb, api.CONFIG_MAPS, ours)
    # RBAC cannot tie `create` to a name.
    yield from (Right(verb, api.LEASES, ours) for verb in ("list", "watch", "create"))
    yield from (Right(verb, api.LEASES, ours, _LEADER_LEASE) for verb in ("get", "update"))
    if provider.follow_log:
        yield Right("get", api.PODS, provider.namespace, f"{provider.name}-0", "log")
    if "publish-event" in allow:
        yield from (Right(verb, api.EVENTS) for verb in ("create", "delete"))
    if "refresh-inventory" in allow:
        yield Right("create", api.PODS, ours)
        yield from (Right(v, api.PODS, ours, _REFRESH_POD) for v in ("get", "patch", "delete"))
    if "restart-inventory" in allow:
        yield Right("delete", api.PODS, provider.namespace)
    if "cordon" in allow:
        yield from (Right(verb, api.NODES) for verb in ("get", "patch"))
        yield Right("create", api.EVENTS, "default")
    if "cordon" in allow or "delete-dead-pods" in allow:
        yield Right("patch", api.NODES, subresource="status")
    if "delete-dead-pods" in allow:
        yield Right("delete", api.PODS)


def missing_rights(kube: Kube, rights: list[Right]) -> list[Right]:
    return [right for right in rights if not _is_granted(kube, right)]


def _is_granted(kube: Kube, right: Right) -> bool:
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
