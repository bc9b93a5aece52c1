"""CPU when every node loses a card, replayed through the real loop and the judging plugins.

Each node runs 25 leases, and there is one spare node. A second apart, each node's agent reports
Xid 79. Afterwards a new lease's pod starts on the spare node each second. The small cluster's
figure is the mean of five runs.
"""

import statistics
import time

from akash_ext import AgentReport, GpuEvent, Resources
from akash_ext.findings import BUILT_IN_ACTIONS
from akash_ext.testing import Replay, make_inventory, make_node, make_pod, make_status
from benchmarks.figures import Figure
from tests.project.sources import built_ins

LEASES_PER_NODE = 25
_SMALL = Resources(cpu=100, memory=2**28)


def run(quick: bool) -> list[Figure]:
    small, large = (4, 40) if quick else (20, 200)
    few = statistics.mean(_measure(small)[0] for _ in range(5))
    many, per_pod = _measure(large)
    return [
        Figure(f"Xid 79 on each of {small} nodes: CPU", few, "s"),
        Figure(f"Xid 79 on each of {large} nodes: CPU", many, "s"),
        Figure("the one over the other", many / few, "x", at_most=15),
        Figure(f"each later pod, at {large} nodes: CPU", per_pod * 1000, "ms", at_most=10),
    ]


def _measure(nodes, later_pods=100):
    plugins = {name: plugin for name, plugin in built_ins().items() if name != "notify"}
    replay = Replay(plugins, allow=BUILT_IN_ACTIONS)
    names = [f"node{number}" for number in range(nodes)]
    pods = [_pod(name, number) for name in names for number in range(LEASES_PER_NODE)]
    replay.put(*map(make_node, [*names, "spare"]), *pods)
    inventory = make_inventory(replay.cluster.nodes.values())
    replay.put(inventory=inventory, status=make_status(inventory))

    began = time.process_time()
    for name in names:
        lost = GpuEvent(kind="xid", code=79, pci="0000:a1:00", first_at=replay.now)
        replay.change_node(name, agent=AgentReport(boot_id="boot-1", events=(lost,)))
        replay.advance(1)
    faults = time.process_time() - began
    assert len(replay.findings("gpu-fault")) == nodes

    began = time.process_time()
    for number in range(later_pods):
        replay.put(_pod("spare", number))
        replay.advance(1)
    return faults, (time.process_time() - began) / later_pods


def _pod(node, number):
    return make_pod(namespace=f"{node}-{number}", node=node, requests=_SMALL, limits=_SMALL)
