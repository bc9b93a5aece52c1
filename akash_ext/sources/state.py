"""Our own stored objects as a source: what people have ordered, and what was remembered."""

import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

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
from akash_ext.sources.reader import Reader, TableReader
from akash_ext.sources.world import World
from akash_ext.threads import keep_trying

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube


class ControlReader(TableReader[Document]):
    """`pause`, `clear-fault`, and the copies of damaged state."""

    names = ("state",)
    kind = CONFIG_MAPS
    selectors = {"labelSelector": f"{ROLE} in ({control.ROLE},{DAMAGED})"}
    set_aside: tuple[str, ...] = ()
    """Names of the damaged ConfigMaps that a person has yet to look at."""
    error: Damaged | NewerFormat | None = None
    """Why the orders cannot be read. The last that could stay in force."""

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
            said = found.content(control.Control) if found else control.Control()
            self.error = None
        except (Damaged, NewerFormat) as error:
            said, self.error = self.world.control, error
        self.world.set_control(said)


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

    def _report(self, problem: Exception | None) -> None:
        self.world.report("state", problem, part=self)
