"""What the product asked of the API server, from the server's own audit log.

    rig.audit.mark()                               # forget everything so far
    assert rig.audit.writes() == []
    assert rig.audit.requests(verb="list", resource="pods") == []
    assert rig.audit.requests(verb=("create", "patch"), namespace="akash-services") == []

Recorded: the user that `start_product` runs as, and service accounts outside kube-system.
"""

import json
from typing import NamedTuple

PRODUCT_USER = "product"
WRITES = ("create", "update", "patch", "delete", "deletecollection")
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        {"level": "Metadata", "users": [PRODUCT_USER]},
    ],
}


class Request(NamedTuple):
    verb: str
    resource: str | None
    subresource: str | None
    namespace: str | None
    name: str | None
    code: int | None
    user: str
    uri: str
    received: str


class AuditLog:
    def __init__(self, path):
        self._path = path
        self._offset = 0

    def mark(self):
        self._offset = self._path.stat().st_size if self._path.exists() else 0

    def requests(self, **wanted):
        """Requests since the mark. Each filter names a field and gives a value or a tuple."""
        choices = {
            field: value if isinstance(value, tuple) else (value,)
            for field, value in wanted.items()
        }
        return [
            request
            for request in self._read()
            if all(getattr(request, field) in values for field, values in choices.items())
        ]

    def writes(self, **wanted):
        return self.requests(verb=WRITES, **wanted)

    def _read(self):
        if not self._path.exists():
            return
        with self._path.open("rb") as log:
            log.seek(max(self._offset - 1, 0))
            if self._offset:
                log.readline()  # the mark may have fallen inside a line
            for line in log:
                if line.endswith(b"\n") and not _ends_a_stream(entry := json.loads(line)):
                    yield _request(entry)


def _ends_a_stream(entry):
    """Watches and logs are recorded twice, and count when they start."""
    is_stream = entry["verb"] == "watch" or entry.get("objectRef", {}).get("subresource") in (
        "log",
        "proxy",
    )
    return is_stream and entry["stage"] == "ResponseComplete"


def _request(entry):
    target = entry.get("objectRef", {})
    return Request(
        entry["verb"],
        *(target.get(field) for field in ("resource", "subresource", "namespace", "name")),
        entry.get("responseStatus", {}).get("code"),
        entry["user"].get("username"),
        entry["requestURI"],
        entry["requestReceivedTimestamp"],
    )
