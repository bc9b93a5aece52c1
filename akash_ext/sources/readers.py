"""The list of live sources, and the readers of our own ConfigMaps. Add a new `Reader` here."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Raw

from akash_ext.config import Config
from akash_ext.errors import Unavailable, Waiting
from akash_ext.kube import control
from akash_ext.kube.api import CONFIG_MAPS
from akash_ext.kube.configmaps import DAMAGED, Damaged, Document, NewerFormat
from akash_ext.kube.permissions import Permission
from akash_ext.kube.store import Store
from akash_ext.labels import ROLE
from akash_ext.log import log
from akash_ext.sources.chain.reader import ChainReader
from akash_ext.sources.gpus.reader import AgentReader
from akash_ext.sources.kubernetes.readers import (
    NamespaceReader,
    NodeReader,
    PodEventsReader,
    PodReader,
    StorageClassReader,
)
from akash_ext.sources.provider.reader import ProviderReader
from akash_ext.sources.provider.workload import WorkloadReader
from akash_ext.sources.reader import Reader, TableReader
from akash_ext.sources.world import World
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube
R = TypeVar("R", bound=Reader)


class ControlReader(TableReader[Document]):
    """Watches the control ConfigMap (`pause`, `clear-fault`) and the backups of damaged state."""

    names = ("state",)
    kind = CONFIG_MAPS
    selectors = {"labelSelector": f"{ROLE} in ({control.ROLE},{DAMAGED})"}
    set_aside: tuple[str, ...] = ()
    """Names of the backups of damaged ConfigMaps that the admin has not deleted yet."""
    error: Damaged | NewerFormat | None = None
    """Why the control ConfigMap is unreadable. Its last readable content stays in effect."""

    @classmethod
    def scope(cls, config: Config) -> tuple[str, None]:
        return config.state.namespace, None

    def decode(self, data: Raw) -> tuple[str, Document]:
        document = Document(msgspec.json.decode(data))
        return document.name, document

    def publish(self, table: Mapping[str, Document]) -> None:
        self.set_aside = tuple(sorted(name for name, each in table.items() if each.role == DAMAGED))
        found = table.get(control.NAME)
        try:
            settings = found.content(control.Control) if found else control.Control()
            self.error = None
        except (Damaged, NewerFormat) as error:
            settings, self.error = self.world.control, error
        self.world.set_control(settings)


class StoreReader(Reader):
    """Loads the store once, for the commands that never write it."""

    names = ("state",)

    def __init__(self, kube: "Kube", config: Config, world: World, store: Store) -> None:
        super().__init__(kube, config, world)
        self._store = store
        self._report(Waiting())

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield Permission("list", CONFIG_MAPS, config.state.namespace)

    def read_once(self) -> None:
        try:
            self._load()
        except Unavailable as error:
            self._report(error)

    def follow(self, stop: threading.Event) -> None:
        keep_trying(stop, self._load, self._report)

    def _load(self) -> None:
        store = self._store
        store.load()
        if store.newer_format:
            self._report(NewerFormat(store.newer_format))
        else:
            self._report(next((Damaged(f"{name} is damaged") for name in store.damaged), None))


READERS: tuple[type[Reader], ...] = (
    NamespaceReader,
    NodeReader,
    PodReader,
    PodEventsReader,
    ProviderReader,
    WorkloadReader,
    ChainReader,
    StorageClassReader,
    AgentReader,
    ControlReader,
)
SOURCES = tuple(dict.fromkeys(name for reader in READERS for name in reader.names))


def reader_of(kind: type[R], readers: Iterable[Reader]) -> R:
    return next(reader for reader in readers if isinstance(reader, kind))


class SourceLog:
    """Logs sources that fail and recover: one line for each cause, however many it affects."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._logged: dict[str, str] = {}

    def write(self) -> None:
        with self._world.lock:
            sources = self._world.sources
            waiting = set(filter(self._world.is_waiting, sources))
        failing = {n: s.error or "" for n, s in sources.items() if s.state == "unknown"}
        for name, error in failing.items():
            already_logged = any(cause in error for cause in self._logged.values())
            if name not in waiting and name not in self._logged:
                self._logged[name] = error
                if not already_logged:
                    log().warning("source unknown", source=name, error=error)
        if back := sorted(self._logged.keys() - failing.keys()):
            log().info("source back", source=", ".join(back))
            self._logged = {n: error for n, error in self._logged.items() if n in failing}
