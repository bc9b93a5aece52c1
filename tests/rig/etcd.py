"""Direct access to etcd, for what the API server does slowly or not at all."""

import base64
import contextlib
import json
import re
import time

import requests

# Deleted in this order, so that no controller is left with a reason to make new pods.
_EMPTY_IN_A_NEW_CLUSTER = (
    "deployments",
    "statefulsets",
    "daemonsets",
    "replicasets",
    "pods",
    "minions",
    "events",
)
# The API server writes these in the background, some time after it reports ready.
_THE_API_SERVERS_OWN = re.compile(
    r"/registry/(ranges|flowschemas|prioritylevelconfigurations|servicecidrs|masterleases"
    r"|peerserverleases|apiregistration\.k8s\.io)/"
    r"|/registry/(leases|configmaps)/kube-system/(extension-|kube-)?apiserver-"
    r"|/registry/services/specs/default/kubernetes$|/registry/ipaddresses/10\.0\.0\.1$"
)


class Etcd:
    def __init__(self, url):
        self.url = url
        self._session = requests.Session()
        self._session.trust_env = False

    def keys(self):
        found = self._call("range", **_prefix("/registry/"), keys_only=True).get("kvs", [])
        return {base64.b64decode(entry["key"]).decode() for entry in found}

    def delete_all_but(self, kept):
        """Empty the cluster at once: watchers see plain deletions, and no finalizer can object."""
        # A controller may still be acting on what it saw a moment ago, so look until all is quiet.
        while extra := [key for key in self.keys() - kept if not _THE_API_SERVERS_OWN.match(key)]:
            in_bulk = tuple(f"/registry/{resource}/" for resource in _EMPTY_IN_A_NEW_CLUSTER)
            for prefix in in_bulk:
                self._call("deleterange", **_prefix(prefix))
            for key in sorted(extra):
                if not key.startswith(in_bulk):
                    self._call("deleterange", key=_encode(key))
            time.sleep(0.1)

    @contextlib.contextmanager
    def recording_writes(self):
        """Gives a list that afterwards holds (key, bytes of key and value) for each put."""
        first, writes = self._revision() + 1, []
        yield writes
        last = int(self._call("put", key=_encode("/rig/recorded"))["header"]["revision"])
        asked = {"create_request": {**_prefix("/"), "start_revision": first}}
        with self._session.post(
            f"{self.url}/v3/watch", json=asked, stream=True, timeout=60
        ) as reply:
            for line in reply.iter_lines(2**16):
                for event in json.loads(line)["result"].get("events", ()):
                    if int((entry := event["kv"])["mod_revision"]) >= last:
                        return
                    if "value" in entry:
                        key, value = (base64.b64decode(entry[part]) for part in ("key", "value"))
                        writes.append((key.decode(), len(key) + len(value)))

    def _revision(self):
        return int(self._call("range", key=_encode("/rig/recorded"))["header"]["revision"])

    def compact(self):
        revision = self._call("put", key=_encode("/rig/compacted"))["header"]["revision"]
        self._call("compaction", revision=revision, physical=True)

    def close(self):
        self._session.close()

    def _call(self, method, **body):
        response = self._session.post(f"{self.url}/v3/kv/{method}", json=body, timeout=60)
        response.raise_for_status()
        return response.json()


def _prefix(folder):
    return {"key": _encode(folder), "range_end": _encode(folder[:-1] + "0")}  # "0" follows "/"


def _encode(key):
    return base64.b64encode(key.encode()).decode()
