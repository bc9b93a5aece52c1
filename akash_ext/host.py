"""The host, as a wrapper script and the command line use it."""

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import datetime
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec.structs import replace

from akash_ext.api.findings import Finding
from akash_ext.api.report import Report, worst_first
from akash_ext.clock import Clock, system_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.hooks.loader import load_plugins, require_loaded, without_wrappers_plugins
from akash_ext.hooks.memory import MEMORY
from akash_ext.hooks.polls import pollers, source_names
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.store import Store
from akash_ext.loop import evaluate_once
from akash_ext.sources.chain.reader import ChainReader
from akash_ext.sources.history import HISTORY
from akash_ext.sources.readers import READERS, StoreReader
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES
from akash_ext.threads import side_by_side

if TYPE_CHECKING:
    from akash_ext.daemon import Daemon
    from akash_ext.kube.election import Owner


class Host:
    """The host. It has no global state, and sets up neither signal handlers nor logging.

    `plugins` are added to the installed ones, and replace those of the same name. Each is a module,
    an object, or a class that is built from its table. An invalid table raises `ConfigError`.

    If the stored state belongs to the chart or to `akash-ext run`, a running host only observes.
    With `lead` it takes the state over.
    """

    _kind: ClassVar["Owner"] = "script"

    def __init__(
        self,
        config: Config,
        plugins: Mapping[str, object] | None = None,
        *,
        dry_run: bool = False,
        lead: bool = False,
    ) -> None:
        self._config = config
        self._plugins = load_plugins(config, plugins or {})
        self._dry_run, self._lead = dry_run, lead
        self._clock: Clock = system_time
        self._daemon: Daemon | None = None

    def check(
        self, files: Iterable[str | os.PathLike[str]] = (), *, now: datetime | None = None
    ) -> Report:
        """One pass over saved files, or without any over the live cluster. It never writes.

        A file that cannot be understood raises `InputError`; a failing source is only unknown.
        """
        if now and now.tzinfo is None:
            raise ValueError("now needs a time zone")
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        if not paths:
            world = self._world_at(now or self._clock())
            store = read_live(self._config, world, with_chain=True)
            polls = pollers(self._plugins, world, self._config.hooks.timeout_seconds)
            side_by_side("poll", [poller.read_once for poller in polls])
            return evaluate_once(self._config, self._plugins, world, store)
        # Imports are local, here and below, so that a command loads only what it uses.
        from akash_ext.offline.loading import load
        from akash_ext.offline.reading import read_files

        saved = read_files(paths, now or self._clock())
        world = self._world_at(saved.bundle.made_at if saved.bundle and not now else saved.now)
        load(saved, world, store := Store(SHAPES))
        report = evaluate_once(self._config, self._plugins, world, store)
        return replace(report, read=tuple(saved.kinds), unread=tuple(saved.unread))

    def _world_at(self, moment: datetime) -> World:
        return World(self._config, lambda: moment, source_names(self._plugins))

    def findings(self) -> list[Finding]:
        """Returns the open findings of the running host, the worst first.

        Raises `Unavailable` while the cluster cannot be read, since an empty list would mislead.
        """
        if not (daemon := self._daemon):
            raise RuntimeError("this host is not running; for a single pass, call check()")
        return sorted(daemon.findings(), key=worst_first)

    def wait_gpus(self, timeout: float = 300) -> bool:
        """Wait until every node that should have GPUs has them. False if the time runs out first.

        Raises `Unavailable` if the cluster could not be read. The host need not be running.
        """
        from akash_ext.gpu_wait import GpuWait

        if not timeout >= 0:
            raise ValueError("timeout must be 0 or more seconds")
        config, _ = without_wrappers_plugins(self._config, [each.name for each in self._plugins])
        with GpuWait(config, holding=False) as watch:
            report = watch.wait(timeout, threading.Event())
        return report is not None and not watch.lacking(report)

    def run(self, stop: threading.Event | None = None) -> None:
        """Run until `stop` is set, or until an exception such as Ctrl-C's interrupts the wait."""
        stop = stop or threading.Event()
        with self:
            # A signal that reaches another thread is handled only once this one wakes.
            while not stop.wait(0.25):
                pass

    def __enter__(self) -> Self:
        """Run in the background.

        Raises `ConfigError` if a plugin has failed to load, or a listener's address is in use.
        """
        from akash_ext.daemon import Daemon
        from akash_ext.kube.election import Candidate

        if self._daemon:
            raise RuntimeError("this host is running already")
        require_loaded(self._config, self._plugins)
        candidate = Candidate(self._kind, takes_over=self._lead)
        daemon = Daemon(self._config, self._plugins, self._clock, candidate, dry_run=self._dry_run)
        daemon.start()
        self._daemon = daemon
        return self

    def __exit__(self, *exception: object) -> None:
        daemon, self._daemon = self._daemon, None
        if daemon:
            daemon.stop()


def bundle_of_live(config: Config) -> tuple[bytes, Report]:
    """Returns a bundle of the cluster's facts without tenants' addresses, and its report."""
    from akash_ext.offline.bundle import capture, encode, restore

    plugins, moment = load_plugins(config, {}), system_time()
    live, replayed = (World(config, lambda: moment, source_names(plugins)) for _ in range(2))
    stored = read_live(config, live, with_chain=True)
    if (cluster := live.sources["kubernetes"]).state != "ok":
        raise Unavailable(f"cannot read the cluster: {cluster.error}")
    # A third-party plugin's memory may hold secrets.
    ours = tuple(f"{plugin.name}/" for plugin in plugins if plugin.built_in)
    memory = {key: kept for key, kept in stored.read(MEMORY).items() if key.startswith(ours)}
    bundle = capture(live, {HISTORY: stored.read(HISTORY), MEMORY: memory})
    restore(bundle, replayed, store := Store(SHAPES))
    report = evaluate_once(config, plugins, replayed, store)
    return encode(bundle, report.findings), report


def read_live(config: Config, world: World, *, with_chain: bool = False) -> Store:
    """Read the sources once, and return the store. A source that fails becomes unknown."""
    from akash_ext.kube.client import Kube

    with closing(Kube(config.kubernetes, read_only=True)) as kube:
        store = Store(SHAPES, ConfigMaps(kube, config.state.namespace))
        wanted = (reader for reader in READERS if with_chain or reader is not ChainReader)
        readers = [reader(kube, config, world) for reader in wanted]
        readers.append(StoreReader(kube, config, world, store))
        # Read in parallel, so that an unreachable cluster costs one time-out in all.
        side_by_side("read", [reader.read_once for reader in readers])
        for reader in readers:
            reader.read_rest()
    return store
