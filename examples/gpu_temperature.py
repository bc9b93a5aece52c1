"""Cordon a node whose GPU stays too hot, going by the node's dcgm-exporter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from urllib.request import urlopen

from akash_ext import Cordon, Finding, Node, Poll, Readings, Seconds, hookimpl


@dataclass(frozen=True)
class GpuTemperature:
    url: str = "http://{address}:9400/metrics"
    max_celsius: float = 88
    for_seconds: Seconds = 300
    every_seconds: Seconds = 30

    @hookimpl
    def declare_sources(self) -> Iterator[Poll]:
        yield Poll(name="hottest", read=self._read, every=self.every_seconds, per_node=True)

    @hookimpl
    def gpu_health(self, node: Node, readings: Readings) -> Iterator[Finding]:
        if readings.get("hottest", 0) > self.max_celsius:
            message = f"A GPU of {node.name} stays above {self.max_celsius:g} C."
            yield Finding(
                code="gpu-too-hot",
                severity="critical",
                node=node.name,
                message=message,
                advice="Check the node's fans and airflow.",
                sources=("kubernetes", "hottest"),
                confirm_after=timedelta(seconds=self.for_seconds),
                requests=(Cordon(reason=message),),
            )

    def _read(self, node: Node) -> float:
        if not node.expected_gpus:
            return 0
        with urlopen(self.url.format(address=node.address), timeout=3) as reply:
            found = re.findall(rb"(?m)^DCGM_FI_DEV_GPU_TEMP\{.*\} ([\d.]+)", reply.read())
        if not found:
            raise ValueError("the exporter gives no temperature")
        return max(map(float, found))
