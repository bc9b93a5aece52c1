"""A small Kubernetes client that speaks plain dicts.

    api.create(manifest)
    api.get("nodes", "node1")                  # raises NotFoundError; find() gives None
    api.list("pods", namespace, labels="app=web", fields="status.phase=Failed")
    api.patch(node, {"spec": {"unschedulable": True}})
    api.patch_status(pod, {"phase": "Failed"})
    api.delete(pod)
    api.request("GET", "/any/path", query={...})

Reads name a resource by its plural. Writes take an object, of which only the identity is used.
"""

import contextlib
import http.client
import json
import ssl
from urllib.parse import urlencode

import urllib3

from .watch import Watch

GROUPS = {
    "apps/v1": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "events.k8s.io/v1": ("events",),
    "coordination.k8s.io/v1": ("leases",),
    "networking.k8s.io/v1": ("networkpolicies",),
    "storage.k8s.io/v1": ("storageclasses",),
    "rbac.authorization.k8s.io/v1": (
        "roles",
        "rolebindings",
        "clusterroles",
        "clusterrolebindings",
    ),
}
_VERSIONS = {plural: version for version, plurals in GROUPS.items() for plural in plurals}


class ApiError(OSError):
    def __init__(self, status, message):
        super().__init__(f"{status} {message}")
        self.status = status


class NotFoundError(ApiError):
    pass


class Api:
    def __init__(self, port, certificate, token):
        self._port = port
        self._tls = ssl.create_default_context(cafile=certificate)
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", port, ssl_context=self._tls, maxsize=16, timeout=90, retries=False
        )

    def get(self, plural, name, namespace=None):
        return self.request("GET", f"{collection_path(plural, namespace)}/{name}")

    def find(self, plural, name, namespace=None):
        with contextlib.suppress(NotFoundError):
            return self.get(plural, name, namespace)

    def reread(self, item):
        return self.request("GET", _object_path(item))

    def list(self, plural, namespace=None, labels="", fields=""):
        query = {"labelSelector": labels, "fieldSelector": fields}
        return items_of(self.request("GET", collection_path(plural, namespace), query=query))

    def create(self, item):
        return self.request("POST", _parent_path(item), item)

    def ensure(self, item):
        """Create the object unless one of its name exists."""
        try:
            return self.create(item)
        except ApiError as error:
            if error.status != 409:
                raise
            return self.reread(item)

    def patch(self, item, changes):
        """Apply a JSON merge patch: None removes a key, and a list replaces the whole list."""
        return self.request("PATCH", _object_path(item), changes)

    def patch_status(self, item, status, *, if_unchanged=False):
        changes = {"status": status}
        if if_unchanged:
            changes["metadata"] = {"resourceVersion": item["metadata"]["resourceVersion"]}
        return self.request("PATCH", f"{_object_path(item)}/status", changes)

    def delete(self, item, **options):
        """Delete the object if it exists. `options` are DeleteOptions fields."""
        with contextlib.suppress(NotFoundError):
            self.request("DELETE", _object_path(item), options)

    def watch(self, plural, on_change, namespace=None):
        """Call `on_change(old, new)` for every object and every change, until `.stop()`."""
        return Watch(self, collection_path(plural, namespace), on_change, items_of)

    def request(self, method, path, body=None, query=None):
        """The decoded JSON of the answer, or its text if it is not JSON."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._pool.urlopen(
                method,
                f"{path}?{urlencode(query)}" if query else path,
                body=None if body is None else json.dumps(body),
                headers={**self._headers, "Content-Type": content_type},
            )
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{method} {path}: {error}") from None
        if response.status >= 400:
            kind = NotFoundError if response.status == 404 else ApiError
            raise kind(response.status, f"{method} {path}: {response.data.decode()}")
        is_json = "json" in response.headers.get("Content-Type", "")
        return json.loads(response.data) if is_json else response.data.decode()

    def open(self, path, query):
        """Start a long GET, such as a watch or a followed log, on a connection of its own."""
        connection = self.connect()
        connection.request("GET", f"{path}?{urlencode(query)}", headers=self._headers)
        return connection

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls)

    def close(self):
        self._pool.close()


def collection_path(plural, namespace=None, version=None):
    version = version or _VERSIONS.get(plural, "v1")
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def items_of(listing):
    """A list's items, each with the kind that the API server leaves out of them."""
    identity = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return [identity | item for item in listing["items"]]


def _parent_path(item):
    kind = item["kind"].lower()
    plural = {"s": f"{kind}es", "y": f"{kind[:-1]}ies"}.get(kind[-1], f"{kind}s")
    return collection_path(plural, item["metadata"].get("namespace"), item["apiVersion"])


def _object_path(item):
    return f"{_parent_path(item)}/{item['metadata']['name']}"
