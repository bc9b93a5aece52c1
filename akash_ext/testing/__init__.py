"""For testing a plugin without a cluster: builders of facts, and the real loop on a fake clock."""

from akash_ext.testing.builders import (
    START,
    make_chain,
    make_chain_lease,
    make_exit,
    make_inventory,
    make_lease_id,
    make_node,
    make_pod,
    make_status,
)
from akash_ext.testing.replay import Replay

__all__ = [
    "START",
    "Replay",
    "make_chain",
    "make_chain_lease",
    "make_exit",
    "make_inventory",
    "make_lease_id",
    "make_node",
    "make_pod",
    "make_status",
]
