"""The interface of a live source, and its usual implementation: list, then watch."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from msgspec import Raw

from akash_ext.config import Config
from akash_ext.errors import InputError, Unavailable, Waiting
from akash_ext.kube.api import ApiError, Kind
from akash_ext.kube.permissions import Permission
from akash_ext.kube.watch import pages, watch
from akash_ext.sources.world import World
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

T = TypeVar("T")


class Reader(ABC):
    """Writes facts to the `World`, and reports whether they are current. It never raises."""

    names: ClassVar[tuple[str, ...]]
    """The sources whose state this reader reports, alone or with other readers."""

    def __init__(self, kube: "Kube", config: Config, world: World) -> None:
        self.kube, self.config, self.world = kube, config, world

    @classmethod
    @abstractmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        """Yields the RBAC permissions that this reader needs."""

    @abstractmethod
    def read_once(self) -> None: ...

    def read_rest(self) -> None:  # noqa: B027
        """Reads whatever depends on other readers' facts. It runs after every `read_once`."""

    @abstractmethod
    def follow(self, stop: threading.Event) -> None: ...

    def _report(self, problem: Exception | None) -> None:
        for name in self.names:
            self.world.report(name, problem, part=self)


class WatchReader(Reader, Generic[T]):
    """Lists the Kubernetes objects of one kind, and keeps them current with a watch."""

    kind: ClassVar[Kind]
    selectors: ClassVar[Mapping[str, str]] = {}

    def __init__(self, kube: "Kube", config: Config, world: World) -> None:
        super().__init__(kube, config, world)
        namespace, name = self.scope(config)
        self._path = self.kind.path(namespace)
        self._selectors = dict(self.selectors)
        if name:
            self._selectors["fieldSelector"] = f"metadata.name={name}"
        self._version: str | None = None
        self._report(Waiting())

    @classmethod
    def scope(cls, config: Config) -> tuple[str | None, str | None]:
        """Returns the namespace and the object name that the watch is limited to."""
        return None, None

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        return (Permission(verb, cls.kind, *cls.scope(config)) for verb in ("list", "watch"))

    def read_once(self) -> None:
        try:
            self._list()
        except (Unavailable, InputError) as error:
            self._report(error)
        else:
            self._report(None)

    def follow(self, stop: threading.Event) -> None:
        keep_trying(stop, self._list_and_watch, self._start_over)

    @abstractmethod
    def decode(self, data: Raw) -> T: ...

    @abstractmethod
    def replace(self, items: list[T]) -> None: ...

    @abstractmethod
    def put(self, item: T) -> None: ...

    @abstractmethod
    def remove(self, item: T) -> None: ...

    def _list(self) -> None:
        items: list[T] = []
        for page in pages(self.kube, self._path, self._selectors):
            items.extend(map(self.decode, page.items or ()))
            # The items reference the whole reply, which can be megabytes.
            page.items = None
        self.replace(items)
        self._version = page.metadata.version

    def _list_and_watch(self) -> float:
        began = time.monotonic()
        if self._version is None:
            self._list()
        with watch(self.kube, self._path, self._selectors, self._version or "") as changes:
            self._report(None)
            for change in changes:
                if change.type == "DELETED":
                    self.remove(self.decode(change.object))
                elif change.type != "BOOKMARK":
                    self.put(self.decode(change.object))
                self._version = change.version
        # Avoid a busy loop if the server ends each watch immediately.
        return began + 0.5 - time.monotonic()

    def _start_over(self, error: Exception) -> None:
        # List again after any error. A resumed watch would count as current while it was still
        # catching up.
        self._version = None
        expired = isinstance(error, ApiError) and error.status == 410
        self._report(Unavailable("the watch expired; listing again") if expired else error)


class TableReader(WatchReader[tuple[str, T]]):
    """Watches a small collection, and publishes all of it, by name, on every change."""

    _table: Mapping[str, T] = {}

    @abstractmethod
    def publish(self, table: Mapping[str, T]) -> None: ...

    def replace(self, items: list[tuple[str, T]]) -> None:
        self._table = dict(items)
        self.publish(self._table)

    def put(self, item: tuple[str, T]) -> None:
        self.replace([*self._table.items(), item])

    def remove(self, item: tuple[str, T]) -> None:
        self.replace([kept for kept in self._table.items() if kept[0] != item[0]])
