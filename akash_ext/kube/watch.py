"""Lists and watches Kubernetes collections, and probes whether the API server still answers."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from akash_ext.errors import InputError, Unavailable
from akash_ext.kube.api import NAMESPACES, ApiError
from akash_ext.threads import spawn

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

T = TypeVar("T")
# A page of pods is about 1 MB, and is held in memory while it is decoded.
PAGE_SIZE = 200
# Longer than the leader's interval between Lease renewals, so that a leader never has to probe.
ASK_AFTER_SECONDS = 4
_WAIT_SECONDS = 1
# Unlike `/version` this list needs etcd, and unlike a `get` it needs no further permission.
_PROBE_QUERY = {"fieldSelector": "metadata.name=default"}


class _Metadata(Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str = ""
    next_page: str = ""


class Page(Struct):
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


class Change(NamedTuple):
    type: str
    """`ADDED`, `MODIFIED`, `DELETED` or `BOOKMARK`."""
    object: Raw
    version: str


@contextmanager
def watch(
    kube: "Kube", path: str, selectors: Mapping[str, str], version: str
) -> Iterator[Iterator[Change]]:
    """Opens a stream of the changes since `version`, which the server ends after a while."""
    query: dict[str, str | int] = {
        **selectors,
        "watch": "true",
        "allowWatchBookmarks": "true",
        "resourceVersion": version,
        "timeoutSeconds": kube.config.watch_seconds,
    }
    # The server ends the watch on time, so a longer silence is a stalled connection.
    silence = kube.config.watch_seconds + kube.config.timeout_seconds
    with kube.lines(path, query, silence) as lines:
        yield map(_change, lines)


def _change(line: bytes) -> Change:
    event = _parse(line, _WatchEvent)
    header = _parse(event.object, _Header)
    if event.type == "ERROR":
        raise ApiError(header.code, header.message)
    return Change(event.type, event.object, header.metadata.version)


def list_all(kube: "Kube", path: str, selectors: Mapping[str, str] | None = None) -> Iterator[Raw]:
    for page in pages(kube, path, selectors or {}):
        yield from page.items or ()


def pages(kube: "Kube", path: str, selectors: Mapping[str, str]) -> Iterator[Page]:
    query: dict[str, str | int] = {**selectors, "limit": PAGE_SIZE}
    while True:
        page = _parse(kube.read(path, query), Page)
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
