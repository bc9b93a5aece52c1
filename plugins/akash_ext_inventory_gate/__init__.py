"""Compares what Kubernetes has, what the inventory operator counts and what `/status` offers."""

from akash_ext_inventory_gate.plugin import InventoryGate

__all__ = ["InventoryGate"]
