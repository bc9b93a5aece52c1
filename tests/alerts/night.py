"""Five nodes with every built-in plugin, an operator that counts right, and someone listening."""

import re
from datetime import timedelta

from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, GpuEvent, hookimpl
from akash_ext.testing import (
    Replay,
    make_inventory,
    make_lease_id,
    make_node,
    make_pod,
    make_status,
)
from tests.host.support import Saying, say
from tests.project.sources import built_ins

PCI, OWNER = "0000:a1:00", "akash1" + "q" * 34 + "7x2p"
VICTIM, BYSTANDER = "a" * 45, "b" * 45
CARD = GpuCard(
    pci=PCI, uuid="GPU-1", model="A100", serial="1321", pod_uids=(f"uid-{VICTIM}-llm-0",)
)
WAITING = make_pod("api-0", node=None, phase="Pending", reason="Unschedulable", container=None)
_LOST = "Pod was rejected: Allocate failed due to error getting NVLink: GPU is lost"


class Listener:
    def __init__(self):
        self.notices = []

    @hookimpl
    def announce(self, notice):
        if notice.severity != "info" and not notice.tenants_fault:
            self.notices.append(notice)

    @property
    def titles(self):
        """The titles without their sentences, as in `CRITICAL: gpu-fault on node2`."""
        return [short(notice.title) for notice in self.notices]


def short(title):
    title = re.sub(r" (is over|was not seen to be fixed)$", "", title)
    return re.sub(r"^(.*?:) .* \(([^()]*)\)$", r"\1 \2", title)


def line(notice, label):
    """The rest of the notice's line with that label."""
    [found] = (each for each in notice.lines if each.startswith(f"{label}: "))
    return found.removeprefix(f"{label}: ")


def saying(**options):
    plugin, chat = Saying(), Listener()
    replay = Replay({"test": plugin, "chat": chat}, **options)
    replay.put(make_node("node1"), make_node("node2"))

    def tell(*findings, wait=5):
        say(replay, plugin, *findings)
        replay.advance(wait)

    return replay, tell, chat


class Night(Replay):
    def __init__(self, allow=("publish-event", "cordon", "delete-dead-pods"), chat=None, **config):
        self.chat, self._boots = chat or Listener(), 1
        super().__init__({**built_ins(), "chat": self.chat}, allow=allow, config=config)
        self.put(*(make_node(f"node{n}", agent=self._report()) for n in range(1, 6)))
        for dseq, namespace, name, gpus in (
            (7001, VICTIM, "llm-0", 1),
            (7002, BYSTANDER, "web-0", 2),
        ):
            self.start_lease(namespace, make_lease_id(dseq=dseq, owner=OWNER))
            self.put(make_pod(name, namespace=namespace, gpus=gpus, node="node2"))
        self.count()

    @property
    def incidents(self):
        return self._loop.incidents

    def period(self, hours=24):
        return self._loop.reporting.period(self.now - timedelta(hours=hours), self.now)

    def dismiss(self, key):
        control = self._world.control
        self._world.set_control(replace(control, dismissed={**control.dismissed, key: self.now}))
        self._settle()

    def stop_for(self, seconds):
        """Stop cleanly, and start again later."""
        self._loop.hand_over()
        self.now += timedelta(seconds=seconds)
        self.restart()

    @property
    def gpus(self):
        return self._loop.reporting.gpus

    @property
    def standing(self):
        return self._loop.reporting.standing()

    @property
    def headline(self):
        return self.standing.headline([], [each.finding for each in self._loop.tracker.awaiting])

    def count(self):
        inventory = make_inventory(self.cluster.nodes.values())
        self.put(inventory=inventory, status=make_status(inventory))

    def wait(self, seconds):
        self.count()
        self.advance(seconds)
        self.count()

    def lose_card(self, pci=PCI, *, rejected=0):
        lost = GpuEvent(kind="xid", code=79, pci=pci, first_at=self.now, last_at=self.now)
        self.change_node("node2", agent=self._report(events=(lost,)))
        self.reject(rejected)

    def reject(self, count):
        for number in range(count):
            pod = make_pod(f"llm-x{number}", namespace=VICTIM, gpus=1, node="node2", phase="Failed")
            said = {"reason": "UnexpectedAdmissionError", "message": _LOST, "created_at": self.now}
            self.put(replace(pod, ready=False, running_since=None, **said))

    def shut_down(self):
        self.change_node(
            "node2", ready=False, ready_since=self.now, conditions={"Ready": "Unknown"}
        )

    def boot(self, gpus=8):
        self._boots += 1
        fresh = make_node(gpus=gpus)
        self.change_node(
            "node2",
            ready=True,
            ready_since=self.now,
            conditions=fresh.conditions,
            boot_id=f"boot-{self._boots}",
            agent=self._report(),
            allocatable=fresh.allocatable,
        )

    def register_gpus(self):
        self.change_node("node2", allocatable=make_node().allocatable)
        self.count()

    def _report(self, **fields):
        boot = f"boot-{self._boots}"
        return AgentReport(boot_id=boot, cards=(CARD,), driver="570.86.15", **fields)
