"""Every live source. A new one is a `Reader`, named here."""

from collections.abc import Iterable
from typing import TypeVar

from akash_ext.log import log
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
from akash_ext.sources.reader import Reader
from akash_ext.sources.state import ControlReader
from akash_ext.sources.world import World

R = TypeVar("R", bound=Reader)
READERS: tuple[type[Reader], ...] = (
    NamespaceReader,
    NodeReader,
    PodReader,
    PodEventsReader,
    ProviderReader,
    WorkloadReader,
    StorageClassReader,
    AgentReader,
    ControlReader,
)
SOURCES = tuple(dict.fromkeys(name for reader in READERS for name in reader.names))


def reader_of(kind: type[R], readers: Iterable[Reader]) -> R:
    return next(reader for reader in readers if isinstance(reader, kind))


class SourceLog:
    """Logs sources that fail and come back: one line for a cause, however many it took down."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._logged: dict[str, str] = {}

    def write(self) -> None:
        with self._world.lock:
            sources, waiting = (
                self._world.sources,
                set(filter(self._world.is_waiting, self._world.sources)),
            )
        failing = {n: s.error or "" for n, s in sources.items() if s.state == "unknown"}
        for name, error in failing.items():
            told = any(cause in error for cause in self._logged.values())
            if name not in waiting and name not in self._logged:
                self._logged[name] = error
                if not told:
                    log().warning("source unknown", source=name, error=error)
        if back := sorted(self._logged.keys() - failing.keys()):
            log().info("source back", source=", ".join(back))
            self._logged = {n: error for n, error in self._logged.items() if n in failing}
