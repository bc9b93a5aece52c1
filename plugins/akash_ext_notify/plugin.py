"""The settings and the hooks."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import get_args

from msgspec import Struct
from msgspec.structs import force_setattr

from akash_ext import (
    Change,
    Cluster,
    Finding,
    Memory,
    Notice,
    Remember,
    Result,
    Severity,
    Unavailable,
    hookimpl,
)
from akash_ext_notify.destination import Destination
from akash_ext_notify.messages import message_for

URLS_VARIABLE = "AKASH_EXT_NOTIFY_URLS"
_rank = get_args(Severity).index


class Notify(Struct, frozen=True, kw_only=True, dict=True):
    """Unlike the judging plugins it keeps something in RAM: which URLs are failing."""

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
    def announce(self, notice: Notice) -> Iterator[str]:
        if not self._destinations or not self._matters(notice):
            return
        message, errors = message_for(notice), []
        for destination in sorted(self._destinations, key=lambda each: each.failures):
            if destination.key in notice.reached:
                continue
            if destination.deliver(notice.id, message):
                yield destination.key
            else:
                errors.append(destination.error)
        if errors:
            raise Unavailable("; ".join(errors))

    def notify(self, change: Change) -> None:
        """Send word of one finding, for a script that passes changes on by itself."""
        finding, is_end = change.finding, change.kind == "closed"
        words = {"closed": "RESOLVED", "escalated": f"ESCALATED ({change.severity})"}
        where = f" on {finding.node}" if finding.node else ""
        said = {
            "Why": change.reason,
            "What": finding.message,
            "Next": finding.advice * (not is_end),
        }
        notice = Notice(
            id=f"{finding.id}/{change.kind}/{change.at}",
            at=change.at,
            title=f"{words.get(change.kind, change.severity.upper())}: {finding.code}{where}",
            lines=tuple(f"{label}: {text}" for label, text in said.items() if text),
            severity=change.severity,
            is_end=is_end,
            tenants_fault=bool(finding.for_tenant and finding.for_tenant.side == "tenant"),
        )
        list(self.announce(notice))

    def _matters(self, notice: Notice) -> bool:
        if notice.tenants_fault and not self.tenant_faults:
            return False
        return notice.severity is None or _rank(notice.severity) >= _rank(self.min_severity)

    @cached_property
    def _destinations(self) -> list[Destination]:
        return []
