"""A stand-in for a whole site, fast enough to play many faults: with akash-ext, or without it.

It has a scheduler, ReplicaSets, a DaemonSet, kubelets, and an inventory operator that strips a
cordoned node's labels, which takes the device plugin away.
"""

import copy
import dataclasses
import itertools
import random
from datetime import timedelta

from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, GpuEvent, LeaseTimeout, Resources
from akash_ext.actions.guard import Mode
from akash_ext.api.findings import BUILT_IN_ACTIONS
from akash_ext.hooks.memory import MEMORY
from akash_ext.kube.store import Store
from akash_ext.sources.gpus.event_fold import EventFold
from akash_ext.stored import SHAPES
from akash_ext.testing import START, Replay, make_node, make_pod
from akash_ext_gpu_health import GpuHealth
from akash_ext_node_repair import NodeRepair
from tests.alerts.night import Listener
from tests.rig.pod_states import rejected

GPUS, TICK_SECONDS, LABELS_TAKE = 2, 4, 20
CARDS = (GpuCard(pci="0000:a1:00"), GpuCard(pci="0000:c1:00"))
PROVIDER = "akash-services"


@dataclasses.dataclass
class Machine:
    boot: int = 1
    booted_at: int = -86400
    agent: AgentReport | None = None
    rejects: dict = dataclasses.field(default_factory=dict)
    """By fault, the kubelet's cause."""
    labelled_from: int = 0
    plugin: object = None
    has_lost_card: bool = False
    down_until: int | None = None


class Fleet:
    def __init__(self, *, nodes, gpu_leases, cpu_leases, agents, seed, with_us, repairs=False):
        self.seconds, self.stalls, self.dead_pods = 0, 0, 0
        plugins = {"gpu-health": GpuHealth} if with_us else {}
        plugins |= (
            {"node-repair": NodeRepair(notice_seconds=40), "chat": Listener()} if repairs else {}
        )
        self.replay = Replay(plugins, allow=BUILT_IN_ACTIONS)
        self.replay.put(lease_timeout=LeaseTimeout(seconds=86_400, shortest_seconds=69_120))
        self.ordered_reboots = []
        """For each that an agent has carried out: the node's name, and all machines before it."""
        self.machines = {f"node{n + 1}": Machine() for n in range(nodes)}
        self.wanted = {f"gpu{n}": 1 for n in range(gpu_leases)}
        self.wanted |= {f"cpu{n}": 0 for n in range(cpu_leases)} | {PROVIDER: 0}
        self.pods = {}
        """By namespace, the one that has not ended."""
        self._random, self._numbers = random.Random(seed), itertools.count()
        self._damaged = None
        mode = lambda: Mode(damaged=self._damaged)  # noqa: E731
        self.replay._performer = replace(self.replay._performer, mode=mode)
        self.replay.restart()
        for name, machine in self.machines.items():
            machine.agent = _fresh_report(1) if agents else None
            self.replay.put(make_node(name, gpus=GPUS))
        self.run(2 * TICK_SECONDS)

    @property
    def running(self):
        return {name for name, pod in self.pods.items() if pod.phase == "Running"}

    def run(self, seconds):
        for _ in range(0, seconds, TICK_SECONDS):
            self.seconds += TICK_SECONDS
            self.replay.advance(TICK_SECONDS)
            for name in self.machines:
                self._obey_order(name)
                self._update_node(name)
            for namespace in self.wanted:
                self._update_pod(namespace)

    def replace_pods(self, *namespaces):
        self.replay.remove(*(self.pods.pop(name) for name in namespaces if name in self.pods))

    def delete_device_plugin(self, node):
        if pod := self.machines[node].plugin:
            self.machines[node].plugin = None
            self.replay.remove(pod)

    def log_xid(self, node, code):
        if agent := self.machines[node].agent:
            fold = EventFold(agent.events)
            fold.add(GpuEvent(kind="xid", code=code, pci=CARDS[0].pci), self._now)
            self.report(node, events=fold.events())

    def give_card_to_a_lease(self, node):
        """All leases here have one owner."""
        uids = tuple(pod.uid for pod in self.pods.values() if pod.node == node and pod.requests.gpu)
        self.report(node, cards=(replace(CARDS[0], pod_uids=uids), *CARDS[1:]))

    def probe(self, node, outcome):
        self.report(node, probe=outcome, probed_at=self._now + timedelta(seconds=1))

    def idle(self, seconds):
        """Let much time pass quickly, with a good probe every 5 minutes."""
        for _ in range(0, seconds, 300):
            self.seconds += 300
            self.replay.advance(300)
            for name in self.machines:
                self.probe(name, "ok")
            self.run(2 * LABELS_TAKE)

    @property
    def withheld(self):
        """The nodes that are cordoned or tainted, or whose GPUs the bid screen does not count."""
        cluster = replace(self.replay.cluster, findings=tuple(self.replay.findings()))
        return cluster.withheld_nodes | {name for name, node in cluster.nodes.items() if node.held}

    def report(self, node, **fields):
        if (machine := self.machines[node]).agent and not machine.agent.silent:
            machine.agent = replace(machine.agent, **fields)

    def reboot(self, node):
        machine = self.machines[node]
        machine.boot, machine.booted_at = machine.boot + 1, self.seconds
        machine.rejects.clear()
        machine.has_lost_card, machine.down_until = False, None
        machine.agent = machine.agent and _fresh_report(machine.boot)

    def lose_card(self, node):
        """Until the next boot, the bus confirms what the log says."""
        self.machines[node].has_lost_card = True

    def _obey_order(self, name):
        """This stand-in for the agent checks only the boot id, so that it hides no wrong order."""
        machine, order = self.machines[name], self.replay.cluster.nodes[name].reboot_order
        if machine.down_until and self.seconds >= machine.down_until:
            self.reboot(name)
        elif not machine.down_until and order and order.boot_id == f"boot-{machine.boot}":
            self.ordered_reboots.append((name, copy.deepcopy(self.machines)))
            machine.down_until = self.seconds + self._random.choice([8, 60, 300])
            self.delete_device_plugin(name)
            self.replace_pods(*(key for key, pod in self.pods.items() if pod.node == name))

    def lose_state(self):
        self.replay._store = Store(SHAPES)
        self.replay.restart()

    def damage_state(self):
        for key in self.replay._store.read(MEMORY):
            self.replay._store.put(MEMORY, key, None)
        self._damaged = "a shard"
        self.replay.restart()

    def clear_damage(self):
        self._damaged = None

    def step_clock(self, hours):
        self.replay.step_clock(hours * 3600)

    @property
    def _now(self):
        """By the API server's clock, which is never stepped."""
        return START + timedelta(seconds=self.seconds)

    def _update_node(self, name):
        machine, seen = self.machines[name], self.replay.cluster.nodes[name]
        if machine.has_lost_card and machine.agent:
            first, *others = machine.agent.cards
            self.report(name, cards=(replace(first, presence="unreachable"), *others))
        if seen.unschedulable or machine.down_until:
            machine.labelled_from = self.seconds + LABELS_TAKE
        labelled = machine.labelled_from <= self.seconds
        if not labelled:
            self.delete_device_plugin(name)
        elif not machine.plugin and not seen.taints:
            machine.plugin = self._system_pod("nvdp", node=name, controller_kind="DaemonSet")
            self.replay.put(machine.plugin)
        sized = make_node(name, gpus=GPUS if machine.plugin else 0)
        fields = {
            "labels": make_node(name, gpus=GPUS).labels if labelled else {},
            "capacity": sized.capacity,
            "allocatable": sized.allocatable,
            "boot_id": f"boot-{machine.boot}",
            "ready": not machine.down_until,
            "agent": machine.agent,
        }
        if any(getattr(seen, key) != value for key, value in fields.items()):
            self.replay.change_node(name, **fields)

    def _update_pod(self, namespace):
        pod = self.pods.get(namespace) or self._new_pod(namespace)
        if pod.phase == "Pending" and not self.stalls:
            pod = self._schedule(pod)
        if pod != self.pods.get(namespace):
            self.pods[namespace] = pod
            self.replay.put(pod)
        if pod.ended:
            self.dead_pods += 1
            del self.pods[namespace]

    def _new_pod(self, namespace):
        fields = {"node": None, "phase": "Pending", "container": None, "created_at": self._now}
        if namespace == PROVIDER:
            return replace(self._system_pod(PROVIDER, **fields), name="akash-provider-0")
        name = f"web-{next(self._numbers)}"
        return make_pod(name, namespace=namespace, gpus=self.wanted[namespace], **fields)

    def _system_pod(self, namespace, **fields):
        outside = {"service": "", "required_labels": (), "requests": Resources()}
        return make_pod(f"pod-{next(self._numbers)}", namespace=namespace, **outside, **fields)

    def _schedule(self, pod):
        nodes = list(self.replay.cluster.nodes.values())
        if pod.namespace == PROVIDER:
            nodes = nodes[:1]  # its volume is there
        objections = {node.name: _objection(node, pod) for node in nodes}
        if not (homes := [name for name, objection in objections.items() if not objection]):
            message = ", ".join(sorted(set(objections.values())))
            return replace(pod, reason="Unschedulable", message=message)
        pod = replace(pod, node=self._random.choice(homes), reason=None, message=None)
        cause = next(iter(self.machines[pod.node].rejects.values()), None)
        if cause and pod.requests.gpu:
            status = rejected(cause)
            return replace(pod, phase="Failed", reason=status["reason"], message=status["message"])
        return replace(pod, phase="Running", container="web")


def _fresh_report(boot):
    return AgentReport(boot_id=f"boot-{boot}", cards=CARDS, can_reboot=True)


def _objection(node, pod):
    if node.unschedulable:
        return "node(s) were unschedulable"
    if node.taints or not node.ready:
        return "node(s) had untolerated taint"
    if not set(pod.required_labels) <= node.labels.keys():
        return "node(s) didn't match Pod's node affinity/selector"
    return None if pod.requests.gpu <= max(0, node.free.gpu) else "Insufficient nvidia.com/gpu"
