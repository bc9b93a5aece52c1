"""A plain reboot of a healthy node, under a service without a GPU and one with a GPU."""

import pytest

from tests.node.tenant import STOPS
from tests.node.waiting import until
from tests.node.wording import assert_explains

KINDS = ("cpu", "gpu")


@pytest.fixture(scope="module")
def tenants(cluster, release, deploy):
    """After the reboot, with both services running again."""
    tenants = {"cpu": deploy(), "gpu": deploy(gpu=1)}
    before = {kind: tenant.running_container() for kind, tenant in tenants.items()}
    release.wait_for_heartbeat()

    cluster.reboot()

    for kind, tenant in tenants.items():
        tenant.wait_for_another_container(before[kind])
    release.wait_for_heartbeat()
    return tenants


@pytest.mark.parametrize("kind", KINDS)
def test_the_tenant_is_told_of_a_reboot(tenants, kind):
    assert_explains(tenants[kind].first_stop(), "rebooted", side="provider")


@pytest.mark.parametrize("kind", KINDS)
def test_it_counts_as_one_stop(release, tenants, kind):
    """Until the device plugin is up, the kubelet may also reject a replacement pod."""
    tenant = tenants[kind]
    history = until(lambda: release.history(tenant.lease))
    assert sum(not row["rejected_pods"] for row in history) == 1
    assert len(tenant.notes_with(" stopped ", *STOPS)) == 1, tenant.notes()


def test_no_gpu_is_blamed_although_the_kubelet_rejected_the_gpu_pod(cluster, release, tenants):
    assert tenants["gpu"].rejected_pods()
    for tenant in tenants.values():
        assert tenant.notes("ProviderGpuFault") == []
        for untrue in ("GPU fault", "no working GPU", "has failed", "Ask for less"):
            assert tenant.notes_with(untrue) == []
    assert release.findings("gpu-fault") + release.findings("pod-storm") == []
    assert not cluster.node.is_cordoned()
