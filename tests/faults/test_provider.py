"""The provider and its operator answer badly, with every plugin on and every action allowed."""

from tests.host.support import ALL_ACTIONS, crash, operator_deletions, source, wait_until_stored
from tests.rig import eventually

FAULTS = {
    "down": "cannot read",
    "html": "not a valid",
    "half": "",
    "no-nodes": "lists no nodes",
    "slow": "timed out",
}


def test_a_bad_answer_is_unknown_and_sets_off_nothing(scene):
    rig, provider = scene.rig, scene.rig.provider
    product = rig.start_product(
        {
            "actions": {"allow": ALL_ACTIONS},
            "provider": {"timeout_seconds": 2, "poll_seconds": 0.1, "status_seconds": 0.1},
        }
    )
    endpoints = (provider.endpoint, provider.operator.endpoint)
    codes = []
    for fault, cause in FAULTS.items():
        eventually(lambda: source(product, "provider")["state"], equals="ok")
        for endpoint in endpoints:
            endpoint.fault, endpoint.delay = (None, 3) if fault == "slow" else (fault, 0)
        eventually(lambda: source(product, "provider")["state"], equals="unknown")
        eventually(lambda cause=cause: cause in source(product, "provider")["error"])
        codes.append(101 + len(codes))
        crash(rig, scene.lease, codes[-1])
        wait_until_stored(rig, scene.lease, codes)
        for endpoint in endpoints:
            endpoint.fault, endpoint.delay = None, 0

    eventually(lambda: source(product, "provider")["state"], equals="ok")
    assert operator_deletions(rig) == []
    assert rig.audit.writes(resource="nodes") == []
    assert product.logs(level="error") == []
