"""One read-only pass over the live cluster, for `status`, `lease` and `repair`."""

from datetime import datetime

from akash_ext.api.report import Report
from akash_ext.cli.common import for_this_command
from akash_ext.config import Config
from akash_ext.hooks.loader import load_plugins
from akash_ext.hooks.polls import source_names
from akash_ext.host import read_live
from akash_ext.loop import Loop, evaluate_once, turn_once
from akash_ext.sources.world import World


class LivePass:
    """Reads the sources at once. The caller may check or change `world` before plugins run."""

    def __init__(self, config: Config, now: datetime) -> None:
        self._config = for_this_command(config)
        self._plugins = load_plugins(self._config, {})
        self.world = World(self._config, lambda: now, source_names(self._plugins))
        self.store = read_live(self._config, self.world)

    def turn(self) -> Loop:
        return turn_once(self._config, self._plugins, self.world, self.store)

    def evaluate(self) -> Report:
        return evaluate_once(self._config, self._plugins, self.world, self.store)
