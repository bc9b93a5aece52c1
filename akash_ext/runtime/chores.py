"""Background work that is not a source: writing the store, and checking our rights."""

import threading
from collections.abc import Callable

from akash_ext.backoff import backoff
from akash_ext.config.schema import Config
from akash_ext.errors import Unavailable
from akash_ext.kube.client import Kube
from akash_ext.kube.permissions import missing_rights, needed_rights
from akash_ext.state.store import Store

_MERGE_SECONDS = 1
_RECHECK_SECONDS = 30


class Scribe:
    """Writes the first change at once, and merges those that follow within a second."""

    def __init__(self, store: Callable[[], Store | None]) -> None:
        self.error: str | None = None
        self._store = store

    def run(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            store = self._store()
            if store is None:
                self.error = None
                stop.wait(0.2)
            elif store.changed.wait(1) and not stop.is_set():
                store.changed.clear()
                try:
                    store.flush()
                    failures, self.error = 0, None
                except Unavailable as error:
                    failures, self.error = failures + 1, str(error)
                    store.changed.set()
                stop.wait(max(_MERGE_SECONDS, backoff(failures, longest=5)))


class RightsCheck:
    """Asks at the start, and then only about what was missing."""

    def __init__(self, kube: Kube, config: Config, on_change: Callable[[], None]) -> None:
        self.missing: tuple[str, ...] = ()
        self._kube = kube
        self._config = config
        self._on_change = on_change

    def run(self, stop: threading.Event) -> None:
        rights, failures = list(needed_rights(self._config)), 0
        while rights and not stop.is_set():
            try:
                rights, failures = missing_rights(self._kube, rights), 0
                self.missing = tuple(map(str, rights))
                self._on_change()
            except Unavailable:
                # The sources tell of an API server that does not answer.
                failures += 1
            stop.wait(backoff(failures) if failures else _RECHECK_SECONDS * bool(rights))
