"""Incident 5: a card falls off the bus, and the node rejects every new GPU pod until it reboots.

The tests are the steps of one story, so they share their leases and run in order.
"""

import pytest

from tests.node import real_node
from tests.node.waiting import until
from tests.node.wording import assert_explains

ALL_CLEAR = "fault is over"


@pytest.fixture(scope="module")
def tenants(deploy):
    """Each has one card. One has its pod replaced during the fault; the other keeps its pod."""
    tenants = {"on the card": deploy(gpu=1), "replaced": deploy(gpu=1)}
    for tenant in tenants.values():
        tenant.running_pod()
    return tenants


def test_a_storm_of_rejected_pods_gets_the_node_cordoned(cluster, release, tenants):
    tenant = tenants["replaced"]
    cluster.node.fail_gpu_queries()

    cluster.api.delete(tenant.running_pod())

    (storm,) = until(lambda: release.findings("pod-storm"))
    assert storm["node"] == real_node.NAME
    until(cluster.node.is_cordoned)
    assert len(tenant.rejected_pods()) >= 3


def test_the_kernels_xid_names_the_card_and_its_tenant_is_told(cluster, release, tenants):
    tenant = tenants["on the card"]
    card = cluster.node.card_of(tenant.running_pod())

    cluster.node.log_xid_79(card)

    (fault,) = until(lambda: release.findings("gpu-fault"))
    assert (fault["node"], fault["details"]["uuid"]) == (real_node.NAME, card)
    until(lambda: tenant.notes_with("A GPU that your service was given", "ProviderGpuFault"))


def test_the_storm_stops_and_its_dead_pods_are_deleted(cluster, release, tenants):
    tenant = tenants["replaced"]

    until(lambda: [pod["status"]["phase"] for pod in tenant.pods()], equals=["Pending"])

    rejected = tenant.rejected_pods()
    release.wait_for_heartbeat()
    release.wait_for_heartbeat()
    assert tenant.rejected_pods() == rejected
    assert cluster.node.is_cordoned()
    assert real_node.NAME not in cluster.provider.offered_nodes()
    assert (
        tenants["on the card"].running_pod()["status"]["containerStatuses"][0]["restartCount"] == 0
    )


def test_the_rejected_tenant_is_told_that_the_fault_is_the_providers(release, tenants):
    tenant = tenants["replaced"]
    assert_explains(tenant.first_stop(), "GPU", side="provider")
    assert len(release.history(tenant.lease)) == 1


def test_nobody_gets_an_all_clear_before_the_reboot(tenants):
    assert [note for tenant in tenants.values() for note in tenant.notes_with(ALL_CLEAR)] == []


def test_after_the_reboot_the_node_is_open_and_both_leases_run(cluster, release, tenants):
    before = tenants["on the card"].running_container()

    cluster.reboot()

    until(cluster.node.is_cordoned, equals=False)
    tenants["replaced"].running_pod()
    tenants["on the card"].wait_for_another_container(before)
    until(lambda: release.findings("gpu-fault") + release.findings("pod-storm"), equals=[])
    until(lambda: real_node.NAME in cluster.provider.offered_nodes())
    until(lambda: tenants["on the card"].notes_with(ALL_CLEAR))


def test_a_tenant_with_one_gpu_was_never_told_to_ask_for_less(tenants):
    assert [note for tenant in tenants.values() for note in tenant.notes_with("Ask for less")] == []
