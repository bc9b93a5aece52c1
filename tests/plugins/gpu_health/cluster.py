"""A provider's site on the real control plane, with one node whose GPU can be made to fail."""

import json

from akash_ext.labels import FAULT_CONDITION, HOLD
from tests.agent import machine
from tests.rig import eventually

ALLOW = {"actions": {"allow": ["publish-event", "cordon", "delete-dead-pods"]}}
SLOTS = [f"0000:{bus:02x}:00" for bus in range(0xA1, 0xA9)]
LOST = SLOTS[0]


def start_agent(rig, node="node1", config=None):
    """Returns once its report lists the node's eight cards."""
    agent = rig.product(config)
    for slot in SLOTS:
        machine.add_device(agent.sysfs, slot)
    machine.write_checkpoint(agent.kubelet_checkpoint, {})
    agent.set_boot_id(rig.kubelet.machines[node].boot_id)
    agent.start("agent", "--node", node)
    eventually(lambda: LOST in report(rig, node))
    return agent


def report(rig, node="node1"):
    lease = rig.api.get("leases", f"agent-{node}", "akash-ext")
    return lease["metadata"]["annotations"]["akash-ext.io/report"]


def name_cards(agent, first=0):
    """The lines in which the driver gives each card's UUID."""
    cards = enumerate(SLOTS, start=first)
    agent.write_kernel_log(*(f"NVRM: GPU at PCI:{pci}: {machine.uuid(n)}" for n, pci in cards))


def xid_79(agent):
    agent.write_kernel_log(
        machine.xid(79, LOST, "pid='<unknown>', name=<unknown>, GPU has fallen off the bus."),
        f"NVRM: GPU {LOST}.0: GPU has fallen off the bus.",
    )


def hold(rig, node="node1"):
    return json.loads(rig.node(node)["metadata"].get("annotations", {}).get(HOLD, "null"))


def condition(rig, node="node1"):
    conditions = rig.node(node)["status"]["conditions"]
    return next((each for each in conditions if each["type"] == FAULT_CONDITION), None)


def taints(rig, node="node1"):
    return [taint["key"] for taint in rig.node(node)["spec"].get("taints", [])]


def node_events(rig):
    events = sorted(rig.api.list("events", "default"), key=lambda event: event["eventTime"] or "")
    return [event["reason"] for event in events if event["reason"].startswith("AkashExt")]


def dead_pods(rig):
    return rig.api.list("pods", fields="status.phase=Failed")


class PodLog:
    """Every pod that has run, been rejected or been deleted since it was made."""

    def __init__(self, rig):
        self.rejected, self.deleted = set(), {}
        self._watch = rig.api.watch("pods", self._note)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._watch.stop()

    def catch_up(self):
        eventually(self._watch.caught_up)

    def _note(self, old, new):
        if new is None or "deletionTimestamp" in new["metadata"]:
            self.deleted.setdefault(old["metadata"]["name"], old["status"]["phase"])
        elif new["status"].get("reason") == "UnexpectedAdmissionError":
            self.rejected.add(new["metadata"]["uid"])
