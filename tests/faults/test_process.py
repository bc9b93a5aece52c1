"""Our own process is killed, frozen, doubled, or has its clock stepped."""

from datetime import UTC, datetime, timedelta

from akash_ext import Host, load_config
from tests.host import labelled
from tests.host.support import (
    ALL_ACTIONS,
    ask,
    crash,
    only,
    operator_deletions,
    wait_until_stored,
)
from tests.rig import consistently, eventually

from .conftest import ONE_RESTART


def test_killed_between_storing_the_budget_and_acting(scene):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    product = scene.start(kubeconfig=proxy.kubeconfig())
    scene.record_an_exit()
    deletion = proxy.hold("DELETE", "/akash-services/pods/")
    ask(rig, "node1", "restart-1")
    deletion.wait()
    product.kill()
    deletion.discard()

    product.start()
    eventually(lambda: len(product.logs("leading")), equals=2)
    scene.assert_nothing_lost_and_budget_kept([101], restarts=0)


def test_a_second_copy_waits_and_takes_over_after_a_clean_stop(scene):
    # So long a lease that only handing it over explains a takeover.
    config = {"state": {"lease_seconds": 3600}}
    rig, first = scene.rig, scene.start(config)
    second = scene.start(config)
    assert second.get("/readyz").text == "standing by\n"
    scene.record_an_exit()
    scene.spend_the_restart()
    assert second.logs("action done") == []

    assert first.stop() == 0
    crash(rig, scene.lease, 102)
    scene.assert_nothing_lost_and_budget_kept([101, 102])


def test_the_leader_is_frozen_past_its_lease_and_then_resumed(scene):
    rig, first = scene.rig, scene.start()
    second = scene.start()
    scene.record_an_exit()
    first.freeze()
    crash(rig, scene.lease, 102)
    scene.spend_the_restart()
    assert second.logs("leading")

    done_before = len(first.logs("action done"))
    first.thaw()
    eventually(lambda: first.logs("standing by"))
    first.wait_for_finding("asked")
    scene.assert_nothing_lost_and_budget_kept([101, 102])
    assert [e for e in first.logs("action done")[done_before:] if "restart" in e["action"]] == []


def test_a_stepped_clock_refills_no_budget_and_shortens_no_wait(scene):
    rig, step = scene.rig, [timedelta(0)]
    config = {
        "kubernetes": {"kubeconfig": str(rig.control_plane.kubeconfig())},
        "actions": {"allow": ALL_ACTIONS, **ONE_RESTART},
        "plugins": only("pod-status"),
    }
    host = Host(load_config(rig.product(config).config_file), plugins={"labelled": labelled})
    host._clock = lambda: datetime.now(UTC) + step[0]
    with host:
        daemon = host._daemon
        scene.record_an_exit()
        scene.spend_the_restart()

        def escalations():
            incidents = daemon.loop.tracker.opened
            return [each.escalation for each in incidents if each.finding.code == "asked"]

        eventually(lambda: daemon.journal.actions)
        step[0] = timedelta(days=2)
        consistently(escalations, seconds=2, equals=[None])
        ask(rig, "node1", "restart-2")
        eventually(escalations, equals=["restart-inventory: the budget of 1 in 24 h is spent"])

        step[0] = timedelta(days=-2)
        crash(rig, scene.lease, 102)
        wait_until_stored(rig, scene.lease, [101, 102])
        eventually(lambda: len(scene.exit_events(102)), equals=1)
        assert not daemon.backend.status().stuck
    assert len(scene.exit_events(101)) == 1
    assert len(operator_deletions(rig)) == 1
