"""A replayed site with every built-in plugin, in which node2 may be rebooted."""

from msgspec.structs import replace

from akash_ext import (
    GpuEvent,
    LeaseTimeout,
    PublishEvent,
    RebootAttempt,
    RebootNode,
    RepairRequest,
    Resources,
)
from akash_ext.testing import make_node, make_pod
from tests.alerts.night import CARD, PCI, Night

ALLOW = ("publish-event", "cordon", "delete-dead-pods", "reboot-node")
DAY_LONG = LeaseTimeout(seconds=86_400, shortest_seconds=69_120)
EVIDENCE = "/var/lib/akash-ext/evidence/one"
NOTICE, DEADLINE = 300, 2400


def system_pod(name, node="node2", namespace="akash-services", **fields):
    outside = {"service": "", "required_labels": (), "requests": Resources()}
    return make_pod(name, namespace=namespace, node=node, **outside, **fields)


class Site(Night):
    def __init__(self, allow=ALLOW, actions=None, **settings):
        super().__init__(allow, plugins={"node-repair": settings}, actions=actions or {})
        operator = system_pod("operator-inventory-1-a", "node1")
        operator = replace(operator, controller_name="operator-inventory-1")
        self.put(system_pod("akash-provider-0", "node1"), operator, lease_timeout=DAY_LONG)

    @property
    def node(self):
        return self.cluster.nodes["node2"]

    @property
    def orders(self):
        return self.done(RebootNode)

    @property
    def gates(self):
        return [gate for each in self.findings("repair-blocked") for gate in each.details["gates"]]

    @property
    def warnings(self):
        events = self.done(PublishEvent)
        return [each.note for each in events if each.reason == "ProviderReboot" and each.warning]

    def report(self, node="node2", **fields):
        self.change_node(node, agent=replace(self.cluster.nodes[node].agent, **fields))

    def log_xid(self, code=79, node="node2"):
        event = GpuEvent(kind="xid", code=code, pci=PCI, first_at=self.now, last_at=self.now)
        self.report(node, events=(event,))

    def lose(self, node="node2"):
        """The Xid comes first, and the bus scan confirms it a few seconds later."""
        self.log_xid(node=node)
        self.wait(4)
        self.report(node, cards=(replace(CARD, presence="unreachable"),))
        self.count()

    def lose_and_order(self):
        self.lose()
        self.wait(NOTICE + 2)
        assert len(self.orders) == 1

    def answer(self, **fields):
        self.report(reboot_attempt=RebootAttempt(order=self.node.reboot_order.id, **fields))

    def come_up(self, cards=(CARD,)):
        """The node is Ready, without its device plugin. The agent reports a little later."""
        before = self.node.agent
        self._boots += 1
        boot_id, fresh = f"boot-{self._boots}", make_node(gpus=0)
        up = {"ready": True, "ready_since": self.now, "conditions": fresh.conditions}
        self.change_node("node2", boot_id=boot_id, allocatable=fresh.allocatable, **up)
        self.wait(10)
        if cards:
            self.change_node(
                "node2", agent=replace(before, boot_id=boot_id, cards=cards, events=())
            )

    def restart_pods(self):
        for pod in self.node.lease_pods:
            self.remove(pod)
            fresh = {"uid": f"{pod.uid}+", "created_at": self.now, "running_since": self.now}
            self.put(replace(pod, **fresh))
        self.count()

    def reboot_and_recover(self):
        self.shut_down()
        self.wait(60)
        self.come_up()
        self.register_gpus()
        self.restart_pods()
        self.wait(10)

    def ask(self, node="node2"):
        """As `akash-ext repair`."""
        request = RepairRequest(boot_id=self.cluster.nodes[node].boot_id, at=self.now)
        control = self._world.control
        self._world.set_control(replace(control, repairs={**control.repairs, node: request}))
        self._settle()

    def _report(self, **fields):
        return super()._report(can_reboot=True, **fields)
