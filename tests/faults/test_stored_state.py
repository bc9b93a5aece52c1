"""Stored state that is damaged, or that a newer release wrote."""

import pytest

from tests.host.support import ask, crash, operator_deletions, wait_until_stored
from tests.rig import eventually, objects


def stored(rig, name, role, data):
    labels = {"akash-ext.io/role": role}
    return rig.api.create(objects.manifest("ConfigMap", name, "akash-ext", labels, data=data))


@pytest.mark.parametrize(
    ("name", "role", "content"),
    [
        ("akash-ext-state-03", "state", '{"history/x": {"exits": 7}}'),
        ("akash-ext-budgets", "budgets", '{"spends": {"restart-inv'),
    ],
)
def test_damage_is_set_aside_and_reported_and_holds_disruptive_actions(scene, name, role, content):
    rig = scene.rig
    stored(rig, name, role, {"format": "1", "state.json": content})
    product = scene.start()
    ask(rig, "node1", "restart-1")

    product.wait_for_finding("state-damaged", severity="critical")
    eventually(lambda: product.logs(reason="the stored state was found damaged"))
    [copy] = eventually(
        lambda: rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=damaged")
    )
    assert copy["data"]["state.json"] == content
    crash(rig, scene.lease, 101)
    wait_until_stored(rig, scene.lease, [101])
    eventually(lambda: scene.exit_events(101))
    assert operator_deletions(rig) == []

    rig.api.delete(copy)
    eventually(lambda: rig.provider.operator.restarts, equals=1)
    assert product.findings("state-damaged") == []


def test_a_damaged_pause_switch_holds_disruptive_actions_until_it_is_written_anew(scene):
    rig = scene.rig
    stored(rig, "akash-ext-control", "control", {"format": "one"})
    product = scene.start()
    ask(rig, "node1", "restart-1")
    eventually(lambda: product.logs(reason="the stored state was found damaged"))

    assert product.command("resume").returncode == 0
    [copy] = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=damaged")
    assert operator_deletions(rig) == []
    rig.api.delete(copy)
    eventually(lambda: rig.provider.operator.restarts, equals=1)


def test_a_newer_format_is_left_untouched(scene):
    rig = scene.rig
    stored(rig, "akash-ext-state-03", "state", {"format": "3", "anything": "new"})
    product = scene.start()
    crash(rig, scene.lease, 101)
    ask(rig, "node1", "restart-1")

    assert "format 3" in product.wait_for_finding("state-newer")["message"]
    eventually(lambda: len(product.logs(reason="the stored state is of a newer format")) >= 2)
    assert product.stop() == 0
    assert {r.resource for r in rig.audit.writes()} <= {"leases", "selfsubjectaccessreviews"}
