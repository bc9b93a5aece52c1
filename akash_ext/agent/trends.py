"""Adds to each card's telemetry what only several probes show: error rates and lasting slowdown."""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec.structs import replace

from akash_ext.api.agent_facts import SAMPLES, GpuCard, GpuTelemetry

FOLLOW_UP_SECONDS = 60.0
"""The time between probes while one has failed or a card is slowed down."""


class Trends:
    """Keeps each card's last `SAMPLES` samples."""

    def __init__(self, probe_seconds: float) -> None:
        # A tenant's Xids can start a probe every few seconds. Those must not fill the window.
        self._gap = min(probe_seconds, FOLLOW_UP_SECONDS)
        self._samples: dict[str, deque[tuple[float, GpuTelemetry]]] = {}

    def add(self, cards: Iterable[GpuCard], at: float) -> tuple[GpuCard, ...]:
        """Records one probe at a monotonic time, and returns its cards with their trends."""
        return tuple(
            replace(card, telemetry=self._add(card.pci, card.telemetry, at))
            if card.telemetry
            else card
            for card in cards
        )

    def _add(self, pci: str, now: GpuTelemetry, at: float) -> GpuTelemetry:
        samples = self._samples.setdefault(pci, deque(maxlen=SAMPLES))
        if not samples or at - samples[-1][0] >= self._gap:
            samples.append((at, now))
        (began, first), (ended, last) = samples[0], samples[-1]
        minutes = (ended - began) / 60
        return replace(
            now,
            slowdowns=dict(Counter(why for _, each in samples for why in each.slowed_by)),
            pcie_replays_per_minute=_rate(first.pcie_replays, last.pcie_replays, minutes),
            nvlink_errors_per_minute=_rate(first.nvlink_errors, last.nvlink_errors, minutes),
        )


def _rate(first: int | None, last: int | None, minutes: float) -> float | None:
    # A reset, or loading the driver again, restarts the counters.
    if first is None or last is None or last < first or not minutes:
        return None
    return round((last - first) / minutes, 1)
