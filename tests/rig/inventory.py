"""The snapshot that the operator pushes and the provider subtracts from, and its wire forms."""

import collections
import copy
import dataclasses
import math

from .quantities import amount, bytes_text, cpu_text, millicores

RESOURCES = ("cpu", "gpu", "memory", "storage_ephemeral")


def figures(resources):
    """Millicores, counts and bytes from a Kubernetes resource list."""
    gpus = resources.get("nvidia.com/gpu", resources.get("amd.com/gpu", 0))
    return {
        "cpu": millicores(resources.get("cpu", 0)),
        "gpu": amount(gpus),
        "memory": amount(resources.get("memory", 0)),
        "storage_ephemeral": amount(resources.get("ephemeral-storage", 0)),
    }


@dataclasses.dataclass
class NodeCount:
    capacity: dict
    allocatable: dict
    # One (vendor, model) for each card that the operator recognised.
    cards: list
    allocated: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def free(self, resource):
        return self.allocatable[resource] - self.allocated[resource]

    def fits(self, needs, model):
        matching = [card for card in self.cards if model in ("*", card[1])]
        has_room = all(self.free(name) >= need for name, need in needs.items() if need)
        return has_room and len(matching) >= needs["gpu"]


@dataclasses.dataclass
class Snapshot:
    nodes: dict = dataclasses.field(default_factory=dict)
    # By class: {"allocatable": bytes, "allocated": bytes}.
    storage: dict = dataclasses.field(default_factory=dict)

    def after(self, replica, count, model):
        """A copy with every replica placed and the nodes chosen, or None if they do not all fit."""
        result, chosen = copy.deepcopy(self), []
        volumes = dict(replica["storage"])
        needs = {name: replica[name] for name in RESOURCES}
        needs["memory"] += volumes.pop("ram", 0)
        for _ in range(count):
            node = next((node for node in result.nodes.values() if node.fits(needs, model)), None)
            if node is None:
                return None
            node.allocated.update(needs)
            chosen.append(node)
        for name, size in volumes.items():
            pool = result.storage.get(name)
            if not pool or pool["allocatable"] - pool["allocated"] < size * count:
                return None
            pool["allocated"] += size * count
        return result, chosen

    def for_provider(self, clamp):
        """`cluster.inventory.available` of the provider's `/status`."""

        def unsigned(value):
            return max(math.ceil(value), 0) if clamp else math.ceil(value) % 2**64

        nodes = [
            {
                "name": name,
                "allocatable": dict(node.allocatable),
                "available": {resource: unsigned(node.free(resource)) for resource in RESOURCES},
            }
            for name, node in self.nodes.items()
        ]
        # Storage is signed on the wire, so it goes negative instead of wrapping.
        sizes = {name: p["allocatable"] - p["allocated"] for name, p in self.storage.items()}
        storage = [{"class": c, "size": max(s, 0) if clamp else s} for c, s in sizes.items()]
        return without_empty(nodes=nodes, storage=storage)

    def for_operator(self, with_capacity):
        """The operator's `/v1/inventory`."""
        nodes = [
            {
                "name": name,
                "resources": _node_resources(node, with_capacity),
                "capabilities": {"storage_classes": list(self.storage)},
            }
            for name, node in self.nodes.items()
        ]
        storage = [
            {"quantity": {k: bytes_text(v) for k, v in pool.items()}, "info": {"class": name}}
            for name, pool in self.storage.items()
        ]
        return {"nodes": nodes, "storage": storage}


def without_empty(**fields):
    return {name: value for name, value in fields.items() if value}


def _node_resources(node, with_capacity):
    shown = ("allocatable", "allocated", *(["capacity"] if with_capacity else []))

    def pair(resource, text):
        return {figure: text(getattr(node, figure)[resource]) for figure in shown}

    hardware = {"vendor_id": "", "model_id": "20b2", "interface": "SXM4", "memory_size": "80Gi"}
    info = [{"vendor": vendor, "name": model, **hardware} for vendor, model in node.cards]
    return {
        "cpu": {"quantity": pair("cpu", cpu_text), "info": None},
        "memory": {"quantity": pair("memory", bytes_text), "info": None},
        "gpu": {"quantity": pair("gpu", str), "info": info or None},
        "ephemeral_storage": pair("storage_ephemeral", bytes_text),
        "volumes_attached": dict.fromkeys(shown, "0"),
        "volumes_mounted": dict.fromkeys(shown, "0"),
    }
