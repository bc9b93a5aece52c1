"""`helm uninstall` of a running release, then `cleanup`."""

from tests.node.journal import is_ours
from tests.node.release import NAMESPACE
from tests.node.tenant import once
from tests.node.waiting import until


def test_uninstall_and_cleanup_leave_nothing_and_disturb_no_tenant(cluster, release, deploy):
    api, tenant = cluster.api, deploy(once("exit 1"))
    tenant.first_stop()
    container = tenant.running_container()

    release.uninstall()

    until(lambda: release.pods("controller") + release.pods("agent"), equals=[])
    assert "events: " in release.command("cleanup", "--dry-run")
    release.command("cleanup")

    assert "has left nothing" in release.command("cleanup", "--dry-run")
    until(lambda: api.list("pods", NAMESPACE) + api.list("leases", NAMESPACE), equals=[])
    config_maps = [each["metadata"]["name"] for each in api.list("configmaps", NAMESPACE)]
    assert config_maps == ["kube-root-ca.crt"]
    assert list(filter(is_ours, api.list("events"))) == []
    node = cluster.node.read()
    marks = [*node["metadata"]["annotations"], *node["status"]["capacity"]]
    assert [mark for mark in marks if mark.startswith("akash-ext")] == []
    assert not cluster.node.is_cordoned() and "taints" not in node["spec"]
    assert tenant.running_container() == container
