"""Every hook, in calling order.

An implementation takes any of its hook's parameters, by name and without defaults. All but
`notify` are pure: they do no I/O and keep no state, and the host acts on what they give.
`memory` is what the plugin has remembered about the subject; its cluster hooks share one.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import pluggy

from akash_ext.contract.cluster import Cluster
from akash_ext.contract.findings import Change, Result
from akash_ext.contract.requests import Action
from akash_ext.facts.leases import Lease
from akash_ext.facts.nodes import Node
from akash_ext.facts.orders import Order

PROJECT = "akash_ext"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Memory = Mapping[str, Any]


@hookspec
def declare_actions() -> Iterable[Action]:
    """Name the plugin's own actions. Called once, on loading."""
    raise NotImplementedError


@hookspec
def gpu_health(node: Node, cluster: Cluster, memory: Memory, now: datetime) -> Iterable[Result]:
    """Judge one node.

    Called when the node, its agent's report or the placement of its pods changes. While the
    plugin reports anything about it, also when another node or the pending pods change.
    """
    raise NotImplementedError


@hookspec
def inventory_gate(cluster: Cluster, memory: Memory, now: datetime) -> Iterable[Result]:
    """Judge what is counted against what exists. Called when `cluster` changes."""
    raise NotImplementedError


@hookspec
def reservation_release(cluster: Cluster, memory: Memory, now: datetime) -> Iterable[Result]:
    """Judge what is offered against what is free. Called when `cluster` changes."""
    raise NotImplementedError


@hookspec
def pod_status(lease: Lease, cluster: Cluster, memory: Memory, now: datetime) -> Iterable[Result]:
    """Judge one lease, live or ended.

    Called when its pods or history change, or an earlier finding about it or one of its nodes.
    """
    raise NotImplementedError


@hookspec
def screen_bid(order: Order, cluster: Cluster, memory: Memory, now: datetime) -> str | None:
    """Give a reason not to bid, or `None`. If it fails or is slow, the provider bids."""
    raise NotImplementedError


@hookspec
def notify(change: Change) -> None:
    """Tell someone. It runs off the loop and may do I/O; if it raises, it is tried again."""
    raise NotImplementedError
