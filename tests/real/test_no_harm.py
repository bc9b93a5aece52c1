"""A sound provider goes about its business, and akash-ext alarms nobody and disturbs nothing."""

import json

from tests.real.test_incidents import MEND, offers, troubles
from tests.rig import consistently, eventually, objects

OVERCOMMIT = ["--overcommit-pct-cpu=100", "--overcommit-pct-mem=100"]


def test_leases_bids_and_a_restart_of_the_provider(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider(flags=OVERCOMMIT)
    tenant = provider.tenant
    product = rig.start_product(MEND)

    def is_sound():
        return troubles(json.loads(product.command("check", "--json").stdout)) == []

    def leases_are_active(count):
        inventory = provider.status()["cluster"]["inventory"]
        return len(inventory.get("active", ())) == count

    lease = tenant.deploy(gpu=2, cpu=3, count=2)
    # Until then the provider counts it twice, as pods and as pending.
    eventually(lambda: leases_are_active(1), interval=0.5)
    tenant.order_with_bid(gpu=1, ram="1Gi")
    offers(provider, 3)
    assert is_sound()

    # v0.6.4 deadlocks when it starts beside an operator that answers at once.
    if restarts := provider.release.since("0.10.0"):
        pod = rig.api.get("pods", objects.PROVIDER_POD, objects.SERVICES_NAMESPACE)
        rig.kubelet.exit_container(pod, 1)
        eventually(lambda: provider.container.starts, equals=2)
        eventually(lambda: leases_are_active(1), interval=0.5)
    assert len(rig.running_pods(lease)) == 2

    tenant.close(lease)
    # A provider that stops closes its open bids.
    offers(provider, 8 if restarts else 7)
    consistently(is_sound, 5)
    loud = product.logs(level="warning") + product.logs(level="error")
    assert {line["event"] for line in loud} <= {"source unknown"}
    assert rig.audit.writes(namespace="akash-services") == []
    assert rig.audit.writes(resource="nodes") == []
