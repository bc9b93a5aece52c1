"""The settings and the hooks."""

import os
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct
from msgspec.structs import force_setattr

from akash_ext import (
    Change,
    Cluster,
    Finding,
    Memory,
    Remember,
    Result,
    Severity,
    Unavailable,
    hookimpl,
)
from akash_ext_notify.destination import Destination
from akash_ext_notify.grouping import Groups

URLS_VARIABLE = "AKASH_EXT_NOTIFY_URLS"


class Notify(Struct, frozen=True, kw_only=True, dict=True):
    """Unlike the judging plugins it keeps something in RAM: what it has told, and to whom."""

    urls: tuple[str, ...] = ()
    min_severity: Severity = "warning"
    tenant_faults: bool = False

    def __post_init__(self) -> None:
        for origin, urls in (
            ("urls", self.urls),
            (URLS_VARIABLE, os.environ.get(URLS_VARIABLE, "").split()),
        ):
            for number, url in enumerate(urls, 1):
                self._destinations.append(Destination(url, f"entry {number} of {origin}"))
        # They hold tokens, so whoever shows our settings gets only their schemes.
        force_setattr(self, "urls", tuple(each.masked for each in self._destinations))

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory) -> Iterator[Result]:
        """A live `check` may run where the URLs are not set, so the running host leaves word."""
        if not cluster.one_pass:
            yield Remember("has_urls", bool(self._destinations) or None)
        elif cluster.knows("state") and not self._destinations and not memory.get("has_urls"):
            yield Finding(
                code="nobody-to-notify",
                severity="info",
                message="No alert URL is set, so nobody is told when a finding opens.",
                advice="Put an apprise URL under the key urls of a Secret, and name that in the "
                f"chart's notify.secretName. Without the chart, set {URLS_VARIABLE}.",
                sources=("state",),
            )

    @hookimpl
    def notify(self, change: Change) -> None:
        """Raises while any URL is behind. A second call repeats nothing to the others."""
        if not self._destinations:
            return
        if message := self._groups.message_for(change):
            for destination in self._destinations:
                destination.add(message)
        for destination in sorted(self._destinations, key=lambda each: each.failures):
            destination.flush()
        if errors := [each.error for each in self._destinations if each.error]:
            raise Unavailable("; ".join(errors))

    @cached_property
    def _destinations(self) -> list[Destination]:
        return []

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self.min_severity, self.tenant_faults)
