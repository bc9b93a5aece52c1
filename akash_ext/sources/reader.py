"""The interface of a live source, and its usual implementation: list, then watch."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from msgspec import Raw

from akash_ext.config import Config
from akash_ext.errors import Waiting
from akash_ext.kube.api import Kind
from akash_ext.kube.permissions import Permission
from akash_ext.kube.watch import Collection, Watch
from akash_ext.sources.world import World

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


class WatchReader(Reader, Generic[T]):
    """Follows the Kubernetes objects of one kind."""

    kind: ClassVar[Kind]
    selectors: ClassVar[Mapping[str, str]] = {}

    def __init__(self, kube: "Kube", config: Config, world: World) -> None:
        super().__init__(kube, config, world)
        namespace, name = self.scope(config)
        only = {**self.selectors, **({"fieldSelector": f"metadata.name={name}"} if name else {})}
        path = self.kind.path(namespace)
        collection = Collection(path, self.decode, self.replace, self.put, self.remove, only)
        self._watch = Watch(kube, collection, self._report)
        self._report(Waiting())

    @classmethod
    def scope(cls, config: Config) -> tuple[str | None, str | None]:
        """Returns the namespace and the object name that the watch is limited to."""
        return None, None

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        return (Permission(verb, cls.kind, *cls.scope(config)) for verb in ("list", "watch"))

    def read_once(self) -> None:
        self._watch.read_once()

    def follow(self, stop: threading.Event) -> None:
        self._watch.follow(stop)

    @abstractmethod
    def decode(self, data: Raw) -> T: ...

    @abstractmethod
    def replace(self, items: list[T]) -> None: ...

    @abstractmethod
    def put(self, item: T) -> None: ...

    @abstractmethod
    def remove(self, item: T) -> None: ...

    def _report(self, problem: Exception | None) -> None:
        for name in self.names:
            self.world.report(name, problem, part=self)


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
