"""Following just enough of the cluster to ask inventory-gate which nodes lack their GPUs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from akash_ext.backoff import backoff
from akash_ext.clock import system_time
from akash_ext.config.schema import Config
from akash_ext.engine.one_pass import judge_once
from akash_ext.engine.report import Report
from akash_ext.errors import Unavailable
from akash_ext.hooks.loader import HOST, load_plugins
from akash_ext.hooks.plugin import Plugin
from akash_ext.kube import api
from akash_ext.kube.client import Kube
from akash_ext.kube.watch import Collection, Watch
from akash_ext.labels import SERVICE
from akash_ext.sources.kubernetes import WAITING, agent_collection, node_collection, pod_collection
from akash_ext.sources.world import World
from akash_ext.state import control
from akash_ext.state.shelf import Damaged, NewerFormat, Shelf
from akash_ext.state.store import Store
from akash_ext.threads import spawn

_PLUGIN = "inventory-gate"
_FORBIDDEN = str(api.ApiError(403, ""))
# A device plugin's pod is neither a tenant's nor one of the thousands that a storm leaves behind.
_OTHER_LIVE_PODS = {
    "labelSelector": f"!{SERVICE}",
    "fieldSelector": "status.phase!=Failed,status.phase!=Succeeded",
}


class GpuWatch:
    """It never writes. It needs the nodes, and goes without whatever else it is forbidden."""

    def __init__(self, config: Config, *, nodes_and_pods_only: bool) -> None:
        self.forbidden: set[str] = set()
        self._changed = threading.Event()
        self._verdict: Report | None = None
        self._config = config
        self._plugin = _load_plugin(config)
        self._kube = Kube(config.kubernetes, read_only=True)
        self._world = World(config, system_time, self._changed.set)
        self._store = Store(Shelf(self._kube, config.state.namespace))
        self._readers = self._all_readers()
        if nodes_and_pods_only:
            self._readers = {name: self._readers[name] for name in ("nodes", "pods")}
        self._errors: dict[str, str | None] = dict.fromkeys(self._readers, WAITING)
        self._stops = {name: threading.Event() for name in self._readers}

    def __enter__(self) -> "GpuWatch":
        for name, read in self._readers.items():
            spawn(name, partial(read, self._stops[name]))
        return self

    def __exit__(self, *_: object) -> None:
        for stop in self._stops.values():
            stop.set()
        self._kube.close()

    @property
    def answered(self) -> bool:
        """Whether any request has failed, or all have had their first answer."""
        errors = set(self._errors.values()) - {None}
        return errors != {WAITING}

    def judge(self) -> Report:
        """Raises `Unavailable` unless the answer rests on current facts."""
        with self._world.lock:
            if errors := [error for error in self._errors.values() if error]:
                raise Unavailable(min(errors, key=WAITING.__eq__))
            self._world.set_source("kubernetes", "ok")
            if self._verdict is None or self._changed.is_set():
                self._verdict = judge_once(self._config, [self._plugin], self._world, self._store)
                self._changed.clear()
        for finding in self._verdict.findings:
            if finding.plugin == HOST:
                raise Unavailable(finding.message)
        return self._verdict

    def _all_readers(self) -> dict[str, Callable[[threading.Event], None]]:
        world = self._world
        collections: dict[str, Collection[Any]] = {
            "nodes": node_collection(world),
            "pods": pod_collection(world, _OTHER_LIVE_PODS),
            "the agents' reports": agent_collection(world, self._config.state.namespace),
        }
        watches = {
            name: Watch(self._kube, collection, partial(self._report, name)).follow
            for name, collection in collections.items()
        }
        return {**watches, "remembered counts": self._read_state}

    def _read_state(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            try:
                self._store.load()
                self._read_cleared_faults()
            except Unavailable as error:
                self._report("remembered counts", str(error))
                stop.wait(backoff(failures := failures + 1))
            else:
                return self._report("remembered counts", None)

    def _read_cleared_faults(self) -> None:
        for document in Shelf(self._kube, self._config.state.namespace).with_role(control.ROLE):
            with suppress(Damaged, NewerFormat):
                self._world.set_control(document.content(control.Control))

    def _report(self, name: str, error: str | None) -> None:
        with self._world.lock:
            if error and error.startswith(_FORBIDDEN) and name != "nodes":
                self.forbidden, error = self.forbidden | {name}, None
                self._stops[name].set()
            self._errors[name] = error


def _load_plugin(config: Config) -> Plugin:
    """Whatever its table says. The other tables are checked as ever, but no stranger is run."""
    tables = {name: {**table, "enabled": False} for name, table in config.plugins.items()}
    tables[_PLUGIN] = {**tables.get(_PLUGIN, {}), "enabled": True}
    plugins = load_plugins(replace(config, plugins=tables), {})
    return next(plugin for plugin in plugins if plugin.name == _PLUGIN)
