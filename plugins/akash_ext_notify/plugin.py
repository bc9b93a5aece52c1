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
from akash_ext_notify.service import Service

URLS_VARIABLE = "AKASH_EXT_NOTIFY_URLS"


class Notify(Struct, frozen=True, kw_only=True, dict=True):
    """Sends alerts to apprise URLs."""

    urls: tuple[str, ...] = ()
    min_severity: Severity = "warning"
    tenant_faults: bool = False

    def __post_init__(self) -> None:
        for origin, urls in (
            ("urls", self.urls),
            (URLS_VARIABLE, os.environ.get(URLS_VARIABLE, "").split()),
        ):
            for number, url in enumerate(urls, 1):
                self._services.append(Service(url.strip(), f"entry {number} of {origin}"))
        # The URLs hold tokens, so anything that prints the settings gets only their schemes.
        force_setattr(self, "urls", tuple(each.masked for each in self._services))

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory) -> Iterator[Result]:
        """Report missing URLs. `check` may run without them, so it relies on the host's memory."""
        if not cluster.one_pass:
            yield Remember("has_urls", bool(self._services) or None)
        elif cluster.knows("state") and not self._services and not memory.get("has_urls"):
            yield Finding(
                code="nobody-to-notify",
                severity="info",
                message="No alert URL is set, so nobody is alerted when a finding opens.",
                advice="Put an apprise URL under the key urls of a Secret, and name that in the "
                f"chart's notify.secretName. Without the chart, set {URLS_VARIABLE}.",
                sources=("state",),
            )

    @hookimpl
    def declare_destinations(self) -> Iterator[Destination]:
        for service in self._services:
            yield Destination(
                name=service.key,
                send=service.send,
                min_severity=self.min_severity,
                tenant_faults=self.tenant_faults,
            )

    @cached_property
    def _services(self) -> list[Service]:
        return []
