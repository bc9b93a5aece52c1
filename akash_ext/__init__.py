"""akash-ext runs beside an unmodified Akash provider and mends its faults from outside.

Plugins and wrapper scripts import from here, and tests also from `akash_ext.testing`.
Every other module is private.
"""

from akash_ext.config.loader import load_config
from akash_ext.config.schema import Config, Seconds
from akash_ext.contract.cluster import Cluster, Source
from akash_ext.contract.findings import Change, Explain, Finding, Remember, Result, Severity, Wake
from akash_ext.contract.hookspecs import Memory, hookimpl
from akash_ext.contract.requests import (
    Action,
    ActionRecord,
    Cordon,
    DeleteDeadPods,
    Outcome,
    PluginAction,
    PublishEvent,
    RefreshInventory,
    Remedy,
    Request,
    RestartInventory,
)
from akash_ext.engine.report import Report
from akash_ext.errors import ConfigError, InputError, Unavailable
from akash_ext.facts.gpus import AgentReport, GpuCard, GpuEvent
from akash_ext.facts.leases import Lease, LeaseId
from akash_ext.facts.nodes import Hold, Node
from akash_ext.facts.orders import Bid, Order, OrderUnit
from akash_ext.facts.pods import Diagnosis, Exit, Pod
from akash_ext.facts.provider import (
    Inventory,
    InventoryNode,
    InventoryStorage,
    LeaseTimeout,
    OfferedNode,
    ProviderStatus,
    Reservation,
)
from akash_ext.facts.resources import Resources, format_amount
from akash_ext.host import Host

__all__ = [
    "Action",
    "ActionRecord",
    "AgentReport",
    "Bid",
    "Change",
    "Cluster",
    "Config",
    "ConfigError",
    "Cordon",
    "DeleteDeadPods",
    "Diagnosis",
    "Exit",
    "Explain",
    "Finding",
    "GpuCard",
    "GpuEvent",
    "Hold",
    "Host",
    "InputError",
    "Inventory",
    "InventoryNode",
    "InventoryStorage",
    "Lease",
    "LeaseId",
    "LeaseTimeout",
    "Memory",
    "Node",
    "OfferedNode",
    "Order",
    "OrderUnit",
    "Outcome",
    "PluginAction",
    "Pod",
    "ProviderStatus",
    "PublishEvent",
    "RefreshInventory",
    "Remedy",
    "Remember",
    "Report",
    "Request",
    "Reservation",
    "Resources",
    "RestartInventory",
    "Result",
    "Seconds",
    "Severity",
    "Source",
    "Unavailable",
    "Wake",
    "format_amount",
    "hookimpl",
    "load_config",
]
