"""The whole picture at one moment, as every hook gets it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from akash_ext.contract.findings import Finding
from akash_ext.contract.requests import ActionRecord
from akash_ext.facts.leases import LeaseId
from akash_ext.facts.nodes import Node
from akash_ext.facts.orders import Bid, Order
from akash_ext.facts.pods import Pod
from akash_ext.facts.provider import Inventory, LeaseTimeout, ProviderStatus
from akash_ext.facts.resources import Resources

SOURCES = (
    "kubernetes",  # namespaces, nodes and pods
    "provider",  # /status
    "inventory",  # /v1/inventory
    "provider-log",
    "provider-workload",  # its StatefulSet
    "storage-classes",
    "agents",
    "state",  # our own stored objects
)


class Source(Struct, frozen=True, kw_only=True):
    """`unknown` is failing or stale. `absent` is not in use, and blocks nothing."""

    name: str
    state: Literal["ok", "unknown", "absent"]
    error: str | None = None


class Cluster(Struct, frozen=True, kw_only=True):
    """Facts from an unknown source are the last that were seen."""

    nodes: Mapping[str, Node] = {}
    """By name. The nameless node of a saved kernel log is under `""`."""
    leases: Mapping[str, LeaseId | None] = {}
    """The live leases, by namespace."""
    pending_pods: tuple[Pod, ...] = ()
    """Tenants' pods that the scheduler has tried and failed to place."""
    status: ProviderStatus | None = None
    status_read_at: datetime | None = None
    """`/status` is read seldom, so it may predate a recent order or action."""
    inventory: Inventory | None = None
    inventory_operator: Pod | None = None
    provider_stopped: bool = False
    """Scaled to 0, as operators do for maintenance."""
    lease_timeout: LeaseTimeout = LeaseTimeout()
    storage_classes: Mapping[str, bool] = {}
    """Whether each carries the label `akash.network=true`."""
    orders: tuple[Order, ...] = ()
    """From the provider's log: those still reserved, and the latest others."""
    dropped: Resources | None = None
    """What the log shows dropped since the operator's last push, as ordered; `None` without it."""
    bids: tuple[Bid, ...] = ()
    """Recent answers to the price script, oldest first."""
    actions: tuple[ActionRecord, ...] = ()
    """Recent actions other than Events, oldest first."""
    findings: tuple[Finding, ...] = ()
    """The open findings of earlier hooks; for `screen_bid`, of all but `pod_status`."""
    sources: Mapping[str, Source] = {}
    one_pass: bool = False
    """True in `check`, where no action and no later call follows."""

    def knows(self, *sources: str) -> bool:
        """Whether all of these sources are ok."""
        return all(name in self.sources and self.sources[name].state == "ok" for name in sources)
