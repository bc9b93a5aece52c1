"""The settings and the hooks."""

import os
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct
from msgspec.structs import force_setattr

from akash_ext import (
    Cluster,
    Destination,
    Finding,
    Memory,
    Remember,
    Result,
    Severity,
    hookimpl,
)
from akash_ext_notify.heartbeat import Heartbeat
from akash_ext_notify.service import Service

URLS_VARIABLE = "AKASH_EXT_NOTIFY_URLS"


class Notify(Struct, frozen=True, kw_only=True, dict=True):
    """Sends alerts to apprise URLs, and a heartbeat to a dead man's switch."""

    urls: tuple[str, ...] = ()
    urgent_urls: tuple[str, ...] = ()
    heartbeat_url: str = ""
    min_severity: Severity = "warning"
    tenant_faults: bool = False

    def __post_init__(self) -> None:
        # The URLs hold tokens, so anything that prints the settings gets only their schemes.
        for key in ("urls", "urgent_urls"):
            variable, services = f"AKASH_EXT_NOTIFY_{key.upper()}", list[Service]()
            given = {key: getattr(self, key), variable: os.environ.get(variable, "").split()}
            for origin, urls in given.items():
                for number, url in enumerate(urls, 1):
                    services.append(Service(url.strip(), f"entry {number} of {origin}"))
            self._services.update(dict.fromkeys(services, key == "urgent_urls"))
            force_setattr(self, key, tuple(each.masked for each in services))
        if (
            url := os.environ.get("AKASH_EXT_NOTIFY_HEARTBEAT_URL", "").strip()
            or self.heartbeat_url
        ):
            self._heartbeats.append(Heartbeat(url))
            force_setattr(self, "heartbeat_url", f"{url.partition(':')[0]}://...")

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory) -> Iterator[Result]:
        """Report missing URLs. `check` may run without them, so it relies on the host's memory."""
        if not cluster.one_pass:
            yield Remember("has_urls", bool(self._services) or None)
        elif cluster.knows("state") and not self._services and not memory.get("has_urls"):
            yield Finding(
                code="nobody-to-notify",
                title="Alerts are not set up",
                severity="info",
                message="No alert URL is set, so nobody is alerted when a finding opens.",
                advice="Put an apprise URL under the key urls of a Secret, and name that in the "
                f"chart's notify.secretName. Without the chart, set {URLS_VARIABLE}.",
                sources=("state",),
            )

    @hookimpl
    def declare_destinations(self) -> Iterator[Destination]:
        # A URL that is in both lists gets every alert, once.
        for service, only_urgent in reversed(self._services.items()):
            yield Destination(
                name=service.key,
                send=service.send,
                min_severity=self.min_severity,
                tenant_faults=self.tenant_faults,
                only_urgent=only_urgent,
            )

    @hookimpl
    def heartbeat(self) -> None:
        for each in self._heartbeats:
            each.send()

    @cached_property
    def _services(self) -> dict[Service, bool]:
        """Each with whether it gets only what is urgent."""
        return {}

    @cached_property
    def _heartbeats(self) -> list[Heartbeat]:
        return []
