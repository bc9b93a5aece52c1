"""The loop and its listeners, started and stopped as one."""

from collections.abc import Mapping

from akash_ext.clock import Clock
from akash_ext.config.schema import Config
from akash_ext.errors import ConfigError
from akash_ext.hooks.plugin import Plugin
from akash_ext.log import log
from akash_ext.runtime.loop import Loop
from akash_ext.runtime.runtime import Runtime
from akash_ext.web.listener import Listener
from akash_ext.web.operator import operator_listener
from akash_ext.web.tenant import tenant_listener


class Service:
    def __init__(
        self, config: Config, plugins: Mapping[str, Plugin], clock: Clock, *, dry_run: bool
    ) -> None:
        """Starts it. If a listener cannot be had, raises `ConfigError` with nothing started."""
        self.runtime = Runtime(config, plugins, clock, dry_run=dry_run)
        self._listeners: list[Listener] = []
        try:
            if config.http.operator_listen:
                self._listeners.append(operator_listener(self.runtime))
            if config.http.tenant_listen:
                self._listeners.append(tenant_listener(self.runtime))
        except ConfigError as error:
            for listener in self._listeners:
                listener.close()
            raise ConfigError(f"{config.origin}: {error}") from None
        log().info(
            "starting",
            plugins=[name for name, plugin in plugins.items() if plugin.enabled],
            allow=[] if dry_run else list(config.actions.allow),
            dry_run=dry_run,
            listen=config.http.operator_listen,
        )
        self._loop = Loop(self.runtime)
        self._loop.start()
        for listener in self._listeners:
            listener.start()

    def stop(self) -> None:
        for listener in self._listeners:
            listener.ask_to_stop()
        self._loop.stop()
        for listener in self._listeners:
            listener.close()
        log().info("stopped")
