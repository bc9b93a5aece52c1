"""Detects a failing GPU, cordons its node, and uncordons the node after a reboot."""

from akash_ext_gpu_health.plugin import GpuHealth

__all__ = ["GpuHealth"]
