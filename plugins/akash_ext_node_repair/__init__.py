"""Reboots a node that has lost a GPU, where that is safe, and verifies the result."""

from akash_ext_node_repair.plugin import NodeRepair

__all__ = ["NodeRepair"]
