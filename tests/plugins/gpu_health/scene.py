"""A replayed cluster in which things can be made to go wrong with node1."""

import itertools

from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, GpuEvent, Resources, hookimpl
from akash_ext.sources.gpus.event_fold import EventFold
from akash_ext.testing import Replay, make_node, make_pod
from akash_ext_gpu_health import GpuHealth
from akash_ext_pod_status import PodStatus
from tests.rig.pod_states import GPU_LOST, rejected

A, B = "0000:a1:00", "0000:c1:00"
CARDS = (GpuCard(pci=A, uuid="GPU-a"), GpuCard(pci=B, uuid="GPU-b"))
ALL_ACTIONS = ("cordon", "delete-dead-pods", "publish-event")
DAY = 86_400


class Placement:
    """The part of pod-status that explains unschedulable pods, without its Events."""

    @hookimpl
    def cluster_health(self, cluster):
        return PodStatus().cluster_health(cluster)


def waiting_pod(name="late-0", *, cpu=1, gpus=0, namespace="waiting", **fields):
    pod = make_pod(name, gpus=gpus, namespace=namespace, node=None, phase="Pending")
    pod = replace(pod, container=None, running_since=None)
    requests = Resources(cpu=cpu * 1000, gpu=gpus)
    return replace(pod, **{"reason": "Unschedulable", "requests": requests, **fields})


class Scene(Replay):
    def __init__(self, nodes=3, *, agent=True, allow=ALL_ACTIONS, others=None, **settings):
        config = {"plugins": {"gpu-health": settings}}
        super().__init__(
            {"gpu-health": GpuHealth, **(others or {"pod-status": Placement})},
            allow=allow,
            config=config,
        )
        self._numbers = itertools.count(2)
        self.put(*(make_node(f"node{number + 1}") for number in range(nodes)))
        for name in self.cluster.nodes if agent else ():
            self.change_node(name, agent=AgentReport(boot_id="boot-1", cards=CARDS))

    @property
    def node(self):
        return self.cluster.nodes["node1"]

    @property
    def cordoned(self):
        return self.node.unschedulable

    def codes(self):
        return sorted(finding.code for finding in self.findings())

    def the(self, code):
        (finding,) = self.findings(code)
        return finding

    def report(self, node="node1", **fields):
        self.change_node(node, agent=replace(self.cluster.nodes[node].agent, **fields))

    def card(self, pci=A, node="node1", **fields):
        cards = self.cluster.nodes[node].agent.cards
        self.report(node, cards=tuple(replace(c, **fields) if c.pci == pci else c for c in cards))

    def log(self, kind, pci=A, node="node1", at=None, **fields):
        self.advance(1)
        fold = EventFold(self.cluster.nodes[node].agent.events)
        fold.add(GpuEvent(kind=kind, pci=pci, **fields), at or self.now)
        self.report(node, events=fold.events())

    def xid(self, code, pci=A, **fields):
        self.log("xid", pci, code=code, **fields)

    def probe(self, outcome="ok", **of_card):
        self.advance(1)
        cards = tuple(replace(c, **of_card) if c.pci == A else c for c in self.node.agent.cards)
        self.report(probe=outcome, probed_at=self.now, cards=cards)

    def reject(self, count=3, cause=GPU_LOST, node="node1", gpus=1):
        self.advance(1)
        failed = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "node": node}
        failed |= {"message": rejected(cause)["message"], "created_at": self.now}
        pods = [make_pod(f"web-{next(self._numbers)}", gpus=gpus, **failed) for _ in range(count)]
        self.put(*pods)
        return pods

    def new_boot_id(self):
        return f"boot-{next(self._numbers)}"

    def reboot(self, cards=CARDS, after=60):
        self.advance(after)
        boot_id = self.new_boot_id()
        self.change_node("node1", boot_id=boot_id)
        if self.node.agent:
            self.change_node("node1", agent=AgentReport(boot_id=boot_id, cards=cards))

    def fail_and_reboot(self, times, pci=A):
        for _ in range(times):
            self.xid(79, pci)
            self.reboot(self.node.agent.cards)

    def fill(self, *nodes, gpus=8):
        self.put(*(make_pod("full-0", namespace=f"on-{n}", node=n, gpus=gpus) for n in nodes))

    def escalations(self):
        return [change.reason for change in self.changes if change.kind == "escalated"]
