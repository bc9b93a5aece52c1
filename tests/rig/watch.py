"""List, then watch, on a thread: what drives the stand-ins. Made by `Api.watch`."""

import http.client
import json
import threading

from .web import interrupt


class Watch:
    """Calls `on_change(old, new)`: `old` is None for a new object, `new` for a deleted one.

    The first list is delivered before the constructor returns. If the API server goes away, or
    the callback fails to reach it, the watch lists again and delivers what was missed.
    """

    def __init__(self, api, path, on_change, items_of):
        self.objects = {}
        self._api, self._path, self._on_change, self._items_of = api, path, on_change, items_of
        self._stopped = threading.Event()
        self._socket = None
        self._thread = threading.Thread(target=self._run, args=[self._list()], daemon=True)
        self._thread.start()

    def stop(self):
        self._stopped.set()
        while self._thread.is_alive():
            if self._socket:
                interrupt(self._socket)
            self._thread.join(0.05)

    def caught_up(self):
        """Whether every change so far has been handled."""
        listed = self._items_of(self._api.request("GET", self._path))
        return _versions(listed) == _versions(list(self.objects.values()))

    def _run(self, version):
        while not self._stopped.is_set():
            try:
                self._follow(version or self._list())
            except (OSError, http.client.HTTPException, json.JSONDecodeError):
                self._stopped.wait(0.2)
            version = None

    def _list(self):
        listing = self._api.request("GET", self._path)
        listed = {item["metadata"]["uid"]: item for item in self._items_of(listing)}
        for uid in self.objects.keys() - listed.keys():
            self._deliver(uid, None)
        for uid, item in listed.items():
            if item != self.objects.get(uid):
                self._deliver(uid, item)
        return listing["metadata"]["resourceVersion"]

    def _follow(self, version):
        connection = self._api.open(self._path, {"watch": "true", "resourceVersion": version})
        self._socket = connection.sock
        try:
            with connection.getresponse() as response:
                for line in response:
                    event = json.loads(line)
                    if self._stopped.is_set() or event.get("type", "ERROR") == "ERROR":
                        raise ConnectionError("the watch has ended")
                    item = event["object"]
                    new = None if event["type"] == "DELETED" else item
                    self._deliver(item["metadata"]["uid"], new)
        finally:
            connection.close()

    def _deliver(self, uid, new):
        old = self.objects.get(uid)
        if old or new:
            self._on_change(old, new)
        if new:
            self.objects[uid] = new
        else:
            self.objects.pop(uid, None)


def _versions(items):
    return {item["metadata"]["resourceVersion"] for item in items}
