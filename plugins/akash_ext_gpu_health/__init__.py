"""Catches a failing GPU, keeps new pods off its node, and brings the node back after a reboot."""

from akash_ext_gpu_health.plugin import GpuHealth

__all__ = ["GpuHealth"]
