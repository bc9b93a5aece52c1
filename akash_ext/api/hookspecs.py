"""Every hook, in calling order.

An implementation takes any of its hook's parameters, by name and without defaults. All but
`notify`, `announce` and `heartbeat` are pure: they do no I/O and keep no state, and the host acts
on what they give.
`memory` is what the plugin has remembered about the subject; its cluster hooks share one.
`readings` has the latest result of each of its polls by name, unless that read has failed. One
that is read per node is that node's in `gpu_health`, and elsewhere a table by node.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

import pluggy

from akash_ext.api.facts import Cluster, Exit, Lease, Node, Order
from akash_ext.api.findings import (
    Action,
    Change,
    Destination,
    Diagnosis,
    Finding,
    Notice,
    Poll,
    Request,
    Result,
)

PROJECT = "akash_ext"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Memory = Mapping[str, Any]
Readings = Mapping[str, Any]
Subject = Literal["node", "cluster", "lease"]

LOOP_HOOKS: Mapping[str, Subject] = {
    "gpu_health": "node",
    "inventory_gate": "cluster",
    "reservation_release": "cluster",
    "cluster_health": "cluster",
    "diagnose": "lease",
    "pod_status": "lease",
}
"""What one turn of the loop calls, in order. Each sees the open findings of those before it."""
DECLARATIONS = ("declare_actions", "declare_sources", "declare_destinations")
SENDING_HOOKS = ("notify", "announce", "heartbeat")
HOOKS = (*DECLARATIONS, *LOOP_HOOKS, "screen_action", "screen_bid", *SENDING_HOOKS)


def hooks_about(*subjects: Subject) -> list[str]:
    return [hook for hook, subject in LOOP_HOOKS.items() if subject in subjects]


@hookspec
def declare_actions() -> Iterable[Action]:
    """Name the plugin's own actions. Called once, on loading."""
    raise NotImplementedError


@hookspec
def declare_sources() -> Iterable[Poll]:
    """Name what the host is to read for the plugin. Called once, on loading."""
    raise NotImplementedError


@hookspec
def declare_destinations() -> Iterable[Destination]:
    """Name the places to which the plugin sends alerts. Called once, on loading."""
    raise NotImplementedError


@hookspec
def gpu_health(
    node: Node, cluster: Cluster, memory: Memory, now: datetime, readings: Readings
) -> Iterable[Result]:
    """Evaluate one node.

    Called when the node, its agent's report or the placement of its pods changes. While the plugin
    reports anything about it, also when another node or the pending pods change.
    """
    raise NotImplementedError


@hookspec
def inventory_gate(
    cluster: Cluster, memory: Memory, now: datetime, readings: Readings
) -> Iterable[Result]:
    """Compare what is counted with what exists. Called when `cluster` changes."""
    raise NotImplementedError


@hookspec
def reservation_release(
    cluster: Cluster, memory: Memory, now: datetime, readings: Readings
) -> Iterable[Result]:
    """Compare what is offered with what is free. Called when `cluster` changes."""
    raise NotImplementedError


@hookspec
def cluster_health(
    cluster: Cluster, memory: Memory, now: datetime, readings: Readings
) -> Iterable[Result]:
    """Evaluate anything else about the whole cluster. Called when `cluster` changes."""
    raise NotImplementedError


@hookspec
def diagnose(exit: Exit, lease: Lease, cluster: Cluster, now: datetime) -> Diagnosis | None:
    """Say why a container ended, or return `None`. The first answer wins; built-ins come last."""
    raise NotImplementedError


@hookspec
def pod_status(
    lease: Lease, cluster: Cluster, memory: Memory, now: datetime, readings: Readings
) -> Iterable[Result]:
    """Evaluate one lease, live or ended.

    Called when its pods or history change, or an earlier finding about it or one of its nodes.
    """
    raise NotImplementedError


@hookspec
def screen_action(
    request: Request, finding: Finding, cluster: Cluster, now: datetime
) -> str | None:
    """Return a reason for any plugin's action to wait, or `None`. An uncordon is never screened."""
    raise NotImplementedError


@hookspec
def screen_bid(
    order: Order, cluster: Cluster, memory: Memory, now: datetime, readings: Readings
) -> str | None:
    """Give a reason not to bid, or `None`. If it fails or is slow, the provider bids."""
    raise NotImplementedError


@hookspec
def notify(change: Change) -> None:
    """Follow each finding. It runs off the loop and may do I/O; if it raises, it is tried again."""
    raise NotImplementedError


@hookspec
def announce(notice: Notice) -> Iterable[str] | None:
    """Alert the admin. Like `notify`, but once for a whole incident, and also after a restart.

    With several destinations, yield a name for each that is reached, and raise if any is not.
    """
    raise NotImplementedError


@hookspec
def heartbeat() -> None:
    """Called off the loop every minute, while this replica is the leader and is working."""
    raise NotImplementedError
