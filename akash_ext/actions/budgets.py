"""Limits on actions.

They are spent by compare-and-swap, so they hold across crashes and replicas.
"""

import threading
from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.clock import Clock
from akash_ext.kube.configmaps import ConfigMaps

NAME, ROLE = "akash-ext-budgets", "budgets"
# Long enough for any watch to show the cordon that the slot was taken for.
_SLOT_LASTS = timedelta(seconds=30)


class Deferred(Exception):
    """The action may not run yet. With `exhausted`, a person should be alerted."""

    def __init__(self, reason: str, wait: timedelta, *, exhausted: bool = False) -> None:
        super().__init__(reason)
        self.wait = wait
        self.exhausted = exhausted


class Budget(Struct, frozen=True, kw_only=True):
    name: str
    limit: int
    window: timedelta
    cooldown: timedelta = timedelta(0)
    is_pace: bool = False
    """Reaching the limit only slows the work down, and alerts nobody."""


class Slot(Struct, frozen=True, kw_only=True):
    """A claim to be one of at most `limit` nodes, counting those already seen as `taken`."""

    name: str
    limit: int
    taken: frozenset[str]


class Spend(Struct, frozen=True, omit_defaults=True):
    at: datetime
    amount: int = 1
    slot: str | None = None


class Spending(Struct, frozen=True):
    spends: dict[str, tuple[Spend, ...]] = {}


class Budgets:
    """Budgets that are kept in memory."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spending = Spending()
        self._lock = threading.Lock()

    def spend(self, budget: Budget, amount: int = 1, slot: Slot | None = None) -> None:
        """Raises `Deferred` if there is not enough left."""

        def change(spending: Spending) -> Spending:
            now = self._clock()
            horizon = now - max(budget.window, budget.cooldown)
            recent = tuple(s for s in spending.spends.get(budget.name, ()) if s.at > horizon)
            # Retrying the same cordon, because the node had changed, is not charged again.
            if slot and any(s.slot == slot.name and s.at > now - _SLOT_LASTS for s in recent):
                _check_slot(slot, recent, now)
                return spending
            _check_amount(budget, recent, amount, now)
            if slot:
                _check_slot(slot, recent, now)
            spend = Spend(now, amount, slot.name if slot else None)
            return Spending({**spending.spends, budget.name: (*recent, spend)})

        self._update(change)

    def free_slot(self, budget: Budget, name: str) -> None:
        def change(spending: Spending) -> Spending:
            spends = spending.spends.get(budget.name, ())
            freed = tuple(replace(s, slot=None) if s.slot == name else s for s in spends)
            return Spending({**spending.spends, budget.name: freed})

        self._update(change)

    def _update(self, change: Callable[[Spending], Spending]) -> None:
        with self._lock:
            self._spending = change(self._spending)


class StoredBudgets(Budgets):
    """Budgets in a ConfigMap. They use the API server's time, so a clock step refills none."""

    def __init__(self, configmaps: ConfigMaps) -> None:
        super().__init__(configmaps.kube.server_time)
        self._configmaps = configmaps

    def write_again(self) -> None:
        self._update(lambda spending: spending)

    def _update(self, change: Callable[[Spending], Spending]) -> None:
        with self._lock:
            # If the ConfigMap was deleted, continue from what we last wrote.
            self._spending = self._configmaps.update(NAME, ROLE, self._spending, change)


def _check_amount(budget: Budget, recent: tuple[Spend, ...], amount: int, now: datetime) -> None:
    counted = [spend for spend in recent if spend.at > now - budget.window]
    if sum(spend.amount for spend in counted) + amount > budget.limit:
        wait = min((spend.at for spend in counted), default=now) + budget.window - now
        seconds = budget.window.total_seconds()
        span = f"{seconds / 3600:g} h" if seconds >= 3600 else f"{seconds:g} s"
        reason = f"the budget of {budget.limit} in {span} is spent"
        raise Deferred(reason, wait, exhausted=not budget.is_pace)
    if budget.cooldown and recent:
        wait = max(spend.at for spend in recent) + budget.cooldown - now
        if wait > timedelta(0):
            raise Deferred("the cool-down since the last one has not passed", wait)


def _check_slot(slot: Slot, recent: tuple[Spend, ...], now: datetime) -> None:
    claimed = {spend.slot for spend in recent if spend.slot and spend.at > now - _SLOT_LASTS}
    if len(claimed | slot.taken | {slot.name}) > slot.limit:
        raise Deferred("another node has just been cordoned", timedelta(seconds=2))
