"""Notices that have yet to reach every destination. They outlast a restart."""

import threading
from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.api.findings import SEVERITY_RANK, Notice
from akash_ext.kube.store import Store
from akash_ext.log import log

NOTICE = "notice"
_MOST, _KEEP = 200, timedelta(days=1)
_IDS_REMEMBERED = 5000


class Outbox:
    """It outlives a term as leader: cut off from Kubernetes, we still have that to tell."""

    def __init__(self, is_ours_to_tell: Callable[[], bool] = lambda: False) -> None:
        self.posted = threading.Event()
        self._is_ours_to_tell = is_ours_to_tell
        self._store = Store({})
        self._waiting: dict[str, Notice] = {}
        self._stored: set[str] = set()
        self._handled: dict[str, None] = {}
        """What this process has posted or sent."""
        self._lock = threading.RLock()

    def go_on_from(self, store: Store) -> None:
        with self._lock:
            stored: dict[str, Notice] = store.read(NOTICE)
            ours = {id: each for id, each in self._waiting.items() if id in self._handled}
            # A copy that stands by reads them again when it takes over; by then they may be sent.
            unhandled = stored.keys() - self._handled.keys() if self._is_ours_to_tell() else ()
            theirs = {id: each for id, each in stored.items() if id in unhandled}
            self._store, self._stored = store, set(theirs)
            self._waiting = dict(sorted((theirs | ours).items(), key=lambda item: item[1].at))
            for id in (stored.keys() & self._handled.keys()) | ours.keys():
                self._save(id)
        self.posted.set()

    def post(self, notice: Notice, *, store: bool) -> None:
        """Without `store` it is stored only once a delivery has failed, which spares etcd."""
        with self._lock:
            if notice.id in self._handled or not self._is_ours_to_tell():
                return
            self._remember(notice.id)
            self._waiting[notice.id] = notice
            if store:
                self._save(notice.id)
        self.posted.set()

    def waiting(self, now: datetime) -> list[Notice]:
        """Oldest first."""
        with self._lock:
            for notice in [each for each in self._waiting.values() if now - each.at > _KEEP]:
                self._drop(notice, "no destination took it for a day")
            return list(self._waiting.values()) if self._is_ours_to_tell() else []

    def note_attempt(self, notice: Notice, reached: list[str], *, complete: bool) -> None:
        with self._lock:
            self._remember(notice.id)
            if complete:
                self._waiting.pop(notice.id, None)
            elif notice.id in self._waiting:
                self._waiting[notice.id] = replace(notice, reached=(*notice.reached, *reached))
            self._save(notice.id)
            while not complete and len(self._stored) > _MOST:
                stored = (each for each in self._waiting.values() if each.id in self._stored)
                least = min(stored, key=lambda each: SEVERITY_RANK[each.severity or "info"])
                self._drop(least, "too many are waiting")

    def store_all(self) -> None:
        with self._lock:
            for id in list(self._waiting)[-_MOST:]:
                self._save(id)

    def _drop(self, notice: Notice, cause: str) -> None:
        log().error("notification dropped", title=notice.title, error=cause)
        del self._waiting[notice.id]
        self._save(notice.id)

    def _save(self, id: str) -> None:
        notice = self._waiting.get(id)
        self._store.put(NOTICE, id, notice)
        (self._stored.add if notice else self._stored.discard)(id)

    def _remember(self, id: str) -> None:
        self._handled[id] = None
        if len(self._handled) > _IDS_REMEMBERED:
            del self._handled[next(iter(self._handled))]
