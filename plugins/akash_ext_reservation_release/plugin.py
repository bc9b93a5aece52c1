"""The plugin's settings and hooks."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import Cluster, Memory, Metric, Order, Result, Seconds, hookimpl
from akash_ext_reservation_release import overdue, release, screen, spam
from akash_ext_reservation_release.wrapper import current_wrapper, report_wrapper

# Lower case only, as the provider spells an address; anything else could never match.
_Address = Annotated[str, Meta(pattern=r"^akash1[a-z0-9]+\Z")]
_OPEN_BIDS = 20


class ReservationRelease(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    bid_timeout_seconds: Seconds = 300
    manifest_timeout_seconds: Seconds = 300
    allow: frozenset[_Address] = frozenset()
    allow_only: bool = False
    deny: frozenset[_Address] = frozenset()
    max_open_bids: Annotated[int, Meta(ge=0, le=1000)] = _OPEN_BIDS
    newcomer_share: Annotated[float, Meta(ge=0, le=1)] = 1
    screen_gpus: bool = True
    tighten_on_spam: bool = True
    spam_share: Annotated[float, Meta(ge=0.01, le=0.99)] = 0.5
    spam_relax_seconds: Annotated[float, Meta(ge=1, le=86400)] = 300

    def __post_init__(self) -> None:
        if both := self.allow & self.deny:
            raise ValueError(f"{min(both)} is in both allow and deny")
        if self.allow_only and not self.allow:
            raise ValueError("allow_only with an empty allow would refuse every order")

    @hookimpl
    def reservation_release(
        self, cluster: Cluster, memory: Memory, now: datetime
    ) -> Iterator[Result]:
        yield from release.release(cluster, memory, now)
        bid, manifest = self.bid_timeout_seconds, self.manifest_timeout_seconds
        yield from overdue.overdue(
            cluster, memory, timedelta(seconds=bid), timedelta(seconds=manifest), now
        )
        if self.newcomer_share < 1 or self.tighten_on_spam:
            yield from screen.remember_tenants(cluster, memory)
        wrapper = current_wrapper(cluster, memory)
        yield from report_wrapper(wrapper, cluster, has_rules=self._has_rules)
        is_screening = wrapper.is_in_use and cluster.screening_since is not None
        yield from spam.watch_spam(
            cluster,
            memory,
            now,
            exempt=self.allow,
            share=self.spam_share,
            relax=timedelta(seconds=self.spam_relax_seconds),
            tightens=self.tighten_on_spam,
            is_screening=is_screening,
        )
        yield Metric("refusals", cluster.refusals)
        if self.screen_gpus and is_screening:
            yield from screen.withheld_gpus(cluster)

    @property
    def _has_rules(self) -> bool:
        caps = self.newcomer_share < 1 or self.max_open_bids not in (0, _OPEN_BIDS)
        return caps or self.allow_only or bool(self.deny)

    @hookimpl
    def screen_bid(
        self, order: Order, cluster: Cluster, memory: Memory, now: datetime
    ) -> str | None:
        if order.owner in self.deny:
            return "the owner is on the deny list"
        if self.screen_gpus and (reason := screen.on_faulty_gpus(order, cluster)):
            return reason
        # Without an owner, no rule about owners can apply.
        if order.owner is None or order.owner in self.allow:
            return None
        if self.allow_only:
            return "the owner is not on the allow list"
        share, suspects = self.newcomer_share, set()
        if self.tighten_on_spam and (seen := spam.current_spam(memory, now)):
            share, suspects = min(share, self.spam_share), {seen.owner}
        open_bids = screen.unaccepted(cluster, order)
        return screen.over_cap(order, open_bids, self.max_open_bids) or screen.over_share(
            order,
            open_bids,
            cluster,
            share,
            lambda: self.allow | (screen.returning_tenants(cluster, memory) - suspects),
        )
