"""The rights that a configuration needs, and which of them we lack. The chart grants the same."""

from collections.abc import Iterator
from dataclasses import dataclass

from akash_ext.config.schema import Config
from akash_ext.kube import client
from akash_ext.kube.client import Kind, Kube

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
        for kind in (client.NAMESPACES, client.NODES, client.PODS, client.STORAGE_CLASSES):
            yield Right(verb, kind)
        yield Right(verb, client.STATEFUL_SETS, provider.namespace, provider.name)
    for verb in ("get", "list", "watch", "create", "update"):
        yield Right(verb, client.CONFIG_MAPS, ours)
    # RBAC cannot tie `create` to a name.
    yield from (Right(verb, client.LEASES, ours) for verb in ("list", "watch", "create"))
    yield from (Right(verb, client.LEASES, ours, _LEADER_LEASE) for verb in ("get", "update"))
    if provider.follow_log:
        yield Right("get", client.PODS, provider.namespace, f"{provider.name}-0", "log")
    if "publish-event" in allow:
        yield from (Right(verb, client.EVENTS) for verb in ("create", "delete"))
    if "refresh-inventory" in allow:
        yield Right("create", client.PODS, ours)
        yield from (Right(v, client.PODS, ours, _REFRESH_POD) for v in ("get", "patch", "delete"))
    if "restart-inventory" in allow:
        yield Right("delete", client.PODS, provider.namespace)
    if "cordon" in allow:
        yield from (Right(verb, client.NODES) for verb in ("get", "patch"))
        yield Right("patch", client.NODES, subresource="status")
        yield Right("create", client.EVENTS, "default")
    if "delete-dead-pods" in allow:
        yield Right("delete", client.PODS)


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
