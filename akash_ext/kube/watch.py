"""List, then watch: keeping a copy of a collection current without polling."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from akash_ext.errors import InputError, Unavailable
from akash_ext.kube.api import ApiError
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

T = TypeVar("T")
PAGE_SIZE = 250


class _Metadata(Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str = ""
    next_page: str = ""


class _Page(Struct):
    metadata: _Metadata
    items: list[Raw] | None = None


class _Header(Struct):
    """As much of an object, a bookmark or an error as the watch itself needs."""

    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    code: int = 0
    message: str = ""


class _Notice(Struct):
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
    """`report` gets `None` whenever the copy is current, and the cause whenever it is not."""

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
        # A server that ends each watch at once must not set us spinning.
        return began + 0.5 - time.monotonic()

    def _start_over(self, error: Exception) -> None:
        # Whatever was missed, a fresh list has it; a watch could resume in the past and be taken
        # for current while it caught up.
        self._version = None
        expired = isinstance(error, ApiError) and error.status == 410
        self._report(Unavailable("the watch expired; listing anew") if expired else error)

    def _list(self) -> None:
        items: list[T] = []
        for page in _pages(self._kube, self._collection.path, self._collection.selectors):
            items.extend(map(self._collection.decode, page.items or ()))
            # A page holds on to megabytes of reply.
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
                self._apply(_parse(line, _Notice))

    def _apply(self, notice: _Notice) -> None:
        header = _parse(notice.object, _Header)
        if notice.type == "ERROR":
            raise ApiError(header.code, header.message)
        if notice.type == "DELETED":
            self._collection.remove(self._collection.decode(notice.object))
        elif notice.type != "BOOKMARK":
            self._collection.put(self._collection.decode(notice.object))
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
        raise InputError(f"the reply from Kubernetes makes no sense: {error}") from None
