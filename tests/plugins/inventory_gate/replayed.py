"""A replay with a stand-in operator that counts only when told to, like one before v0.6.5."""

from msgspec.structs import replace

from akash_ext import RestartInventory
from akash_ext.testing import Replay, make_inventory, make_node, make_pod, make_status
from akash_ext_inventory_gate import InventoryGate

ALL_ACTIONS = ("restart-inventory", "delete-dead-pods", "refresh-inventory")
MODEL = "akash.network/capabilities.gpu.vendor.nvidia.model.a100"
UNLABELLED = {"akash.network": "true"}


class Site(Replay):
    def __init__(self, *nodes, allow=ALL_ACTIONS, plugins=None, actions=None, **settings):
        super().__init__(
            {"inventory-gate": InventoryGate, **(plugins or {})},
            allow=allow,
            config={"plugins": {"inventory-gate": settings}, "actions": actions or {}},
        )
        self.after_restart = self.recount
        self.on(RestartInventory, lambda _: self.restart_operator())
        self.put(*(nodes or [make_node()]))
        self.put(foreign_pod("kube-proxy-1", node=next(iter(self.cluster.nodes))))
        self.recount()

    @property
    def restarts(self):
        return len(self.done(RestartInventory))

    @property
    def codes(self):
        return sorted(finding.code for finding in self.findings())

    def turns(self, code=None):
        return [change.kind for change in self.changes if code in (None, change.finding.code)]

    def only(self, code):
        (finding,) = self.findings(code)
        return finding

    def count(self):
        """What a sound operator would count now."""
        return make_inventory(self.cluster.nodes.values())

    def recount(self):
        self.serve(self.count())

    def serve(self, inventory):
        self.put(inventory=inventory, status=make_status(inventory))

    def miscount(self, name="node1", **fields):
        """Change the operator's record of a node. `gpus` is short for its allocatable GPUs."""
        inventory = self.cluster.inventory
        node = next(node for node in inventory.nodes if node.name == name)
        if "gpus" in fields:
            fields["allocatable"] = replace(node.allocatable, gpu=fields.pop("gpus"))
        nodes = tuple(replace(n, **fields) if n is node else n for n in inventory.nodes)
        self.serve(replace(inventory, nodes=nodes))

    def unlist(self, *names):
        inventory = self.cluster.inventory
        nodes = tuple(node for node in inventory.nodes if node.name not in names)
        self.serve(replace(inventory, nodes=nodes))

    def wrap(self):
        """`/status` as a provider before v0.10.6 prints it."""
        status, nodes = self.cluster.status, []
        for offered, counted in zip(status.nodes, self.cluster.inventory.nodes, strict=True):
            free = (counted.allocatable - counted.allocated).as_dict()
            available = replace(offered.available, **{k: v % 2**64 for k, v in free.items()})
            nodes.append(replace(offered, available=available))
        self.put(status=replace(status, nodes=tuple(nodes)))

    def advertise(self, allocatable, capacity=8, name="node1", **fields):
        size = self.cluster.nodes[name].capacity
        self.change_node(
            name,
            allocatable=replace(size, gpu=allocatable),
            capacity=replace(size, gpu=capacity),
            **fields,
        )

    def change_operator(self, **fields):
        self.put(inventory_operator=replace(self.cluster.inventory_operator, **fields))

    def restart_operator(self):
        self.change_operator(uid=f"operator-{self.now}", running_since=self.now)
        self.after_restart()


def foreign_pod(name, **fields):
    return make_pod(name, **{"namespace": "other", "service": ""} | fields)


def bare_node(name="node1", labels=None, **fields):
    """With no sign of GPUs but those given."""
    return make_node(name, gpus=0, labels=UNLABELLED | (labels or {}), **fields)
