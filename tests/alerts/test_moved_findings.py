"""An upgrade after which a plugin gives a stored finding from another hook."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import Impact, Resources, hookimpl
from akash_ext.hooks.tracker import TRACKED, Origin
from akash_ext.testing import Replay, make_node
from tests.host.support import finding
from tests.plugins.gpu_health.scene import Placement, Scene, waiting_pod


class Moved:
    def __init__(self, *findings):
        self.findings, self.broken = findings, False

    @hookimpl
    def cluster_health(self):
        assert not self.broken
        return self.findings


def store_under(replay, hooks):
    """As the earlier release left them. `hooks` is by code."""
    for id, incident in replay._store.read(TRACKED).items():
        if hook := hooks.get(incident.finding.code):
            incident.origin = Origin(incident.origin.plugin, hook, "")
            incident.finding = replace(incident.finding, impact=Impact())
            replay._store.put(TRACKED, id, incident)
    replay.changes.clear()


def stored_hooks(replay):
    return {i.finding.code: i.origin.hook for i in replay._store.read(TRACKED).values()}


def test_gpu_healths_findings_stay_open_across_the_upgrade():
    scene = Scene(nodes=1)
    scene.change_node("node1", allocatable=make_node(gpus=7).allocatable)
    scene.put(waiting_pod(requests=Resources(gpu=9)))
    scene.advance(120)
    store_under(
        scene, {"pod-unplaceable": "inventory_gate", "gpus-withdrawn": "reservation_release"}
    )

    scene.restart()
    scene.advance(600)

    assert (scene.codes(), scene.changes) == (["gpus-withdrawn", "pod-unplaceable"], [])
    assert set(stored_hooks(scene).values()) == {"cluster_health"}


def test_pod_unplaceable_stays_open_when_it_moves_from_gpu_health_to_pod_status():
    old = Replay({"gpu-health": Placement})
    new = Replay({"pod-status": Placement})
    for replay in (old, new):
        replay.put(make_node(), waiting_pod(gpus=9))
    old.advance(60)
    [opened] = old.changes

    new.now, new._store = old.now, old._store
    new.restart()
    new.advance(600)

    [stored] = new._store.read(TRACKED).items()
    assert stored[0] == "pod-status|pod-unplaceable||waiting|late"
    assert (stored[1].opened_at, new.changes) == (opened.at, [])
    assert [each.closed_at for each in new._loop.incidents.record.incidents] == [None]


@pytest.mark.parametrize("still_there", [True, False])
def test_it_is_neither_closed_nor_adopted_until_its_source_is_known(still_there):
    said = finding(sources=("provider",), confirm_after=timedelta(minutes=1))
    replay = Replay({"test": (plugin := Moved(said))})
    replay.advance(60)
    replay.set_source("provider", "unknown")
    store_under(replay, {said.code: "inventory_gate"})
    plugin.findings = [said] * still_there

    replay.restart()
    replay.advance(30)
    assert (len(replay.findings()), replay.changes) == (1, [])

    replay.set_source("provider", "ok")
    assert [change.kind for change in replay.changes] == ([] if still_there else ["closed"])


def test_it_stays_open_while_the_new_hook_fails():
    replay = Replay({"test": (plugin := Moved(finding()))})
    store_under(replay, {"trouble": "inventory_gate"})
    plugin.broken = True

    with pytest.raises(RuntimeError, match="failed"):
        replay.restart()

    assert replay.findings("trouble")
