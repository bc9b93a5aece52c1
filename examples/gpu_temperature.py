"""Cordon a node whose GPU stays too hot, going by the agent or, with `url`, by dcgm-exporter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from urllib.request import urlopen

from akash_ext import (
    Cordon,
    Finding,
    Memory,
    Node,
    Poll,
    Readings,
    Remember,
    Result,
    Seconds,
    hookimpl,
)


@dataclass(frozen=True)
class GpuTemperature:
    url: str = ""
    max_celsius: float = 88
    for_seconds: Seconds = 300
    every_seconds: Seconds = 30

    @hookimpl
    def declare_sources(self) -> Iterator[Poll]:
        if self.url:
            yield Poll(name="hottest", read=self._read, every=self.every_seconds, per_node=True)

    @hookimpl
    def gpu_health(self, node: Node, readings: Readings, memory: Memory) -> Iterator[Result]:
        hottest = readings.get("hottest") if self.url else self._from_agent(node)
        # Without a reading, a node that was hot still counts as hot.
        is_hot = memory.get("hot") if hottest is None else hottest > self.max_celsius
        yield Remember("hot", is_hot or None)
        if is_hot:
            message = f"A GPU of {node.name} stays above {self.max_celsius:g} C."
            yield Finding(
                code="gpu-too-hot",
                severity="critical",
                node=node.name,
                message=message,
                advice="Check the node's fans and airflow.",
                sources=("kubernetes", "hottest" if self.url else "agents"),
                confirm_after=timedelta(seconds=self.for_seconds),
                requests=(Cordon(reason=message),),
            )

    def _from_agent(self, node: Node) -> int | None:
        cards = node.agent.cards if node.agent else ()
        degrees = (card.telemetry.celsius for card in cards if card.telemetry)
        return max(filter(None, degrees), default=None)

    def _read(self, node: Node) -> float:
        if not node.expected_gpus:
            return 0
        with urlopen(self.url.format(address=node.address), timeout=3) as reply:
            found = re.findall(rb"(?m)^DCGM_FI_DEV_GPU_TEMP\{.*\} ([\d.]+)", reply.read())
        if not found:
            raise ValueError("the exporter gives no temperature")
        return max(map(float, found))
