"""List and watch: keeping a cache of a collection current without polling."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from akash_ext.errors import InputError, Unavailable
from akash_ext.kube.api import NAMESPACES, ApiError
from akash_ext.threads import keep_trying, spawn

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

T = TypeVar("T")
PAGE_SIZE = 250
# Longer than the leader's interval between Lease renewals, so that a leader never has to probe.
ASK_AFTER_SECONDS = 4
_WAIT_SECONDS = 1
# Unlike `/version` this list needs etcd, and unlike a `get` it needs no further permission.
_PROBE_QUERY = {"fieldSelector": "metadata.name=default"}


class _Metadata(Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str = ""
    next_page: str = ""


class _Page(Struct):
    metadata: _Metadata
    items: list[Raw] | None = None


class _Header(Struct):
    """The fields that the watch itself needs from an object, a bookmark or an error."""

    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    code: int = 0
    message: str = ""


class _WatchEvent(Struct):
    type: str
    object: Raw


@dataclass
class Collection(Generic[T]):
    """Objects of one kind, and where to deliver them."""

    path: str
    decode: Callable[[Raw], T]
    replace: Callable[[list[T]], None]
    put: Callable[[T], None]
    remove: Callable[[T], None]
    selectors: Mapping[str, str] = field(default_factory=dict)


class Watch(Generic[T]):
    """Keeps a collection current.

    `report` is called with `None` while the cache is current, and with the error while it is not.
    """

    def __init__(
        self, kube: "Kube", collection: Collection[T], report: Callable[[Exception | None], None]
    ) -> None:
        self._kube = kube
        self._collection = collection
        self._report = report
        self._version: str | None = None

    def read_once(self) -> None:
        try:
            self._list()
        except (Unavailable, InputError) as error:
            self._report(error)
        else:
            self._report(None)

    def follow(self, stop: threading.Event) -> None:
        keep_trying(stop, self._list_and_watch, self._start_over)

    def _list_and_watch(self) -> float:
        began = time.monotonic()
        if self._version is None:
            self._list()
        self._watch()
        # Avoid a busy loop if the server ends each watch immediately.
        return began + 0.5 - time.monotonic()

    def _start_over(self, error: Exception) -> None:
        # List again after any error. A resumed watch would count as current while it was still
        # catching up.
        self._version = None
        expired = isinstance(error, ApiError) and error.status == 410
        self._report(Unavailable("the watch expired; listing again") if expired else error)

    def _list(self) -> None:
        items: list[T] = []
        for page in _pages(self._kube, self._collection.path, self._collection.selectors):
            items.extend(map(self._collection.decode, page.items or ()))
            # The items reference the whole reply, which can be megabytes.
            page.items = None
        self._collection.replace(items)
        self._version = page.metadata.version

    def _watch(self) -> None:
        config = self._kube.config
        query: dict[str, str | int] = {
            **self._collection.selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": config.watch_seconds,
        }
        # The server ends the watch on time, so a longer silence is a stalled connection.
        silence = config.watch_seconds + config.timeout_seconds
        with self._kube.lines(self._collection.path, query, silence) as lines:
            self._report(None)
            for line in lines:
                self._apply(_parse(line, _WatchEvent))

    def _apply(self, event: _WatchEvent) -> None:
        header = _parse(event.object, _Header)
        if event.type == "ERROR":
            raise ApiError(header.code, header.message)
        if event.type == "DELETED":
            self._collection.remove(self._collection.decode(event.object))
        elif event.type != "BOOKMARK":
            self._collection.put(self._collection.decode(event.object))
        self._version = header.metadata.version


def list_all(kube: "Kube", path: str, selectors: Mapping[str, str] | None = None) -> Iterator[Raw]:
    for page in _pages(kube, path, selectors or {}):
        yield from page.items or ()


def _pages(kube: "Kube", path: str, selectors: Mapping[str, str]) -> Iterator[_Page]:
    query: dict[str, str | int] = {**selectors, "limit": PAGE_SIZE}
    while True:
        page = _parse(kube.read(path, query), _Page)
        yield page
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


def _parse(data: bytes | Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the reply from Kubernetes is not valid: {error}") from None


class Contact:
    """Probes whether the API server still answers, since a hung watch looks like an idle one.

    It probes only on demand, and all callers share one probe.
    """

    def __init__(self, kube: "Kube") -> None:
        self._kube = kube
        self._lock = threading.Lock()
        self._probe_thread: threading.Thread | None = None
        self._probed_at = self._created_at = time.monotonic()

    def silence(self) -> float:
        """Returns the seconds since the last answer.

        If that was long ago, probes first and waits briefly for the result.
        """
        with self._lock:
            now = time.monotonic()
            busy = self._probe_thread and self._probe_thread.is_alive()
            if not busy and now - max(self._answered_at, self._probed_at) > ASK_AFTER_SECONDS:
                self._probe_thread, self._probed_at = spawn("contact", self._probe), now
        if self._probe_thread:
            self._probe_thread.join(max(0, self._probed_at + _WAIT_SECONDS - now))
        return time.monotonic() - self._answered_at

    @property
    def has_answered(self) -> bool:
        return bool(self._kube.answered_at)

    @property
    def _answered_at(self) -> float:
        return self._kube.answered_at or self._created_at

    def _probe(self) -> None:
        with suppress(Unavailable):
            self._kube.read(NAMESPACES.path(), _PROBE_QUERY)
