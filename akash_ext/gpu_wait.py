"""`wait_gpus`: watches just enough of the cluster to tell which nodes lack their GPUs."""

import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from akash_ext.api.findings import HOST, Finding
from akash_ext.api.report import Report
from akash_ext.clock import system_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable, Waiting
from akash_ext.hooks.loader import load_plugins, without_wrappers_plugins
from akash_ext.hooks.plugin import Plugin
from akash_ext.kube.api import is_forbidden
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps, Damaged, NewerFormat
from akash_ext.kube.store import Store
from akash_ext.labels import SERVICE
from akash_ext.loop import evaluate_once
from akash_ext.sources.gpus.reader import AgentReader
from akash_ext.sources.kubernetes.readers import NodeReader, PodReader
from akash_ext.sources.reader import Reader
from akash_ext.sources.readers import SOURCES, ControlReader, StoreReader
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES
from akash_ext.threads import spawn_worker

_BETWEEN_LOOKS = 0.1
_OPTIONAL = {"pods": "pods", "state": "remembered counts", "agents": "the agents' reports"}


class _SystemPodReader(PodReader):
    """Watches the pods that could be a device plugin's: not a tenant's, and not ended."""

    names = ("pods",)
    selectors = {
        "labelSelector": f"!{SERVICE}",
        "fieldSelector": "status.phase!=Failed,status.phase!=Succeeded",
    }


class GpuWait:
    """A read-only wait. It needs the nodes, and skips any other source that it may not read."""

    def __init__(self, config: Config, *, holding: bool) -> None:
        """`holding` is for the inventory operator's init container, which reads nodes and pods."""
        self._config, self._holding = config, holding
        self._plugins = _inventory_plugins(config)
        self._kube = kube = Kube(config.kubernetes, read_only=True)
        self._world = world = World(config, system_time, SOURCES)
        self._store = Store(SHAPES, ConfigMaps(kube, config.state.namespace))
        self._readers: list[Reader] = [
            NodeReader(kube, config, world),
            _SystemPodReader(kube, config, world),
        ]
        if not holding:
            self._readers += [
                AgentReader(kube, config, world),
                ControlReader(kube, config, world),
                StoreReader(kube, config, world, self._store),
            ]
        self._stop = threading.Event()
        self._report: Report | None = None

    def __enter__(self) -> Self:
        for reader in self._readers:
            spawn_worker("reader", reader.follow, self._stop)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._kube.close()

    def wait(
        self,
        timeout: float,
        stop: threading.Event,
        show: Callable[[list[str]], None] = lambda lines: None,
        note: Callable[[str], None] = lambda text: None,
    ) -> Report | None:
        """Returns the last report once no node lacks GPUs or the time is up; `None` if stopped.

        On every check, `show` gets what is being waited for, and `note` what is being ignored.
        """
        # Even the shortest wait needs a first answer, but the inventory operator is not delayed for
        # it.
        first_answer = 0 if self._holding and timeout else self._config.kubernetes.timeout_seconds
        began = time.monotonic()
        while not stop.is_set():
            waited, answered = time.monotonic() - began, self._answered
            try:
                report = self._evaluate()
            except Unavailable as error:
                if waited >= (timeout if answered else max(timeout, first_answer)):
                    raise Unavailable(f"cannot tell whether the GPUs are there: {error}") from None
                show([f"waiting for Kubernetes: {error}"] if answered else [])
            else:
                for name in self._forbidden:
                    note(f"going without {name}, which this account may not read")
                for finding in _with_role(report, "note"):
                    note(finding.message)
                if not (lacking := self.lacking(report)) or waited >= timeout:
                    return report
                show([f"waiting: {finding.message}" for finding in lacking])
            stop.wait(_BETWEEN_LOOKS)
        return None

    def lacking(self, report: Report) -> list[Finding]:
        return _with_role(report, "hold") if self._holding else _with_role(report, "hold", "wait")

    @property
    def _forbidden(self) -> list[str]:
        problems = self._world.problems
        return [said for name, said in _OPTIONAL.items() if is_forbidden(problems.get(name))]

    @property
    def _answered(self) -> bool:
        """Whether any request has failed, or all have had their first answer."""
        return not isinstance(self._problem(), Waiting)

    def _evaluate(self) -> Report:
        """Evaluate the cluster. Raises `Unavailable` unless the facts are current."""
        if problem := self._problem():
            raise Unavailable(str(problem))
        if self._report is None or self._world.changed.is_set():
            self._world.changed.clear()
            self._report = evaluate_once(self._config, self._plugins, self._world, self._store)
        # A source that failed meanwhile would have left its findings out.
        if not self._report.cluster.knows("kubernetes"):
            raise Unavailable(self._report.cluster.sources["kubernetes"].error)
        for finding in self._report.findings:
            if finding.plugin == HOST:
                raise Unavailable(finding.message)
        return self._report

    def _problem(self) -> Exception | None:
        problems = (
            problem
            for name, problem in self._world.problems.items()
            if not (name in _OPTIONAL and is_forbidden(problem))
            and not isinstance(problem, Damaged | NewerFormat)
        )
        return min(problems, key=lambda each: isinstance(each, Waiting), default=None)


def _with_role(report: Report, *roles: str) -> list[Finding]:
    return [finding for finding in report.findings if finding.impact.wait_gpus in roles]


def _inventory_plugins(config: Config) -> list[Plugin]:
    """Returns the built-ins that check the inventory, even if turned off, and no third party's."""
    config, _ = without_wrappers_plugins(config)
    tables = {name: {**table, "enabled": False} for name, table in config.plugins.items()}
    built_in = [each for each in load_plugins(replace(config, plugins=tables), {}) if each.built_in]
    checking = [plugin for plugin in built_in if "inventory_gate" in plugin.hooks]
    # If there is none, let those that failed to load report why.
    chosen = checking or [plugin for plugin in built_in if plugin.error]
    return [dataclasses.replace(plugin, enabled=True) for plugin in chosen]
