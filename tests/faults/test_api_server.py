"""The API server fails in each way that it can. No recorded exit is lost, no budget exceeded."""

import pytest

from tests.host.support import ask, crash, source, wait_until_stored
from tests.rig import eventually, objects


def test_killed_and_restarted(scene):
    rig, product = scene.rig, scene.start()
    scene.record_an_exit()
    scene.spend_the_restart()

    rig.control_plane.kill_api_server()
    eventually(lambda: product.get("/readyz").status_code, equals=503)
    assert product.get("/healthz").status_code == 200
    assert product.findings("asked")
    rig.control_plane.start_api_server()

    crash(rig, scene.lease, 102)
    scene.assert_nothing_lost_and_budget_kept([101, 102])


def test_watches_expire_or_stall_silently(scene):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    scene.start({"kubernetes": {"watch_seconds": 2}}, kubeconfig=proxy.kubeconfig())
    scene.record_an_exit()
    scene.spend_the_restart()

    def lists():
        return len(rig.audit.requests(verb="list", resource="pods"))

    before = lists()
    eventually(lambda: proxy.expire_watches("/pods") or lists() > before, interval=0.5)
    crash(rig, scene.lease, 102)
    wait_until_stored(rig, scene.lease, [101, 102])

    def stall():
        proxy.stall_watches("/pods")
        return any(watch.is_stalled for watch in proxy.open_watches("/pods"))

    before = lists()
    eventually(stall)
    crash(rig, scene.lease, 103)
    scene.assert_nothing_lost_and_budget_kept([101, 102, 103])
    assert lists() > before


@pytest.mark.parametrize("status", [429, 403, 409])
def test_writes_are_refused_for_a_while(scene, status):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    scene.start(kubeconfig=proxy.kubeconfig())
    scene.record_an_exit()
    scene.spend_the_restart()

    after = {"retry_after": 1} if status == 429 else {}
    events = proxy.refuse(status, "POST", "/events", **after)
    state = proxy.refuse(status, "PUT", "/configmaps/", **after)
    crash(rig, scene.lease, 102)
    events.wait(2)
    state.wait(2)
    rig.api.delete(rig.pod(scene.lease))
    events.release()
    state.release()
    scene.assert_nothing_lost_and_budget_kept([101, 102])


def test_no_restart_happens_while_its_budget_cannot_be_stored(scene):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    product = scene.start(kubeconfig=proxy.kubeconfig())
    refusal = proxy.refuse(403, None, "/akash-ext-budgets")
    ask(rig, "node1", "restart-1")
    eventually(lambda: product.logs("action failed", action="restart-inventory"))
    assert rig.provider.operator.restarts == 0
    refusal.release()
    eventually(lambda: rig.provider.operator.restarts, equals=1)


def test_reads_are_refused_so_findings_are_frozen(scene):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    product = scene.start(kubeconfig=proxy.kubeconfig())
    ask(rig, "node1", "nothing")
    product.wait_for_finding("asked")

    refusal = proxy.refuse(403, "GET", "^/api/v1/pods")
    proxy.expire_watches("/pods")
    eventually(lambda: "403" in (source(product, "kubernetes")["error"] or ""))
    ask(rig, "node1", None)
    refusal.wait(refusal.hits + 1)
    assert product.findings("asked")
    refusal.release()
    eventually(lambda: product.findings("asked"), equals=[])


def test_the_token_is_rotated_and_the_old_one_revoked(scene, tmp_path):
    rig, token_file = scene.rig, tmp_path / "token"

    def account(name):
        made = rig.api.create(objects.manifest("ServiceAccount", name, "akash-ext"))
        rbac = "rbac.authorization.k8s.io"
        binding = objects.manifest("ClusterRoleBinding", f"test-{name}", version=f"{rbac}/v1")
        binding["roleRef"] = {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}
        binding["subjects"] = [{"kind": "ServiceAccount", "name": name, "namespace": "akash-ext"}]
        rig.api.create(binding)
        token_file.write_text(rig.control_plane.token_for("akash-ext", name))
        return made

    old = account("old")
    scene.start(kubeconfig=rig.control_plane.kubeconfig(token_file=token_file))
    scene.record_an_exit()
    scene.spend_the_restart()

    account("new")
    rig.api.delete(old)
    eventually(lambda: rig.audit.requests(user="system:serviceaccount:akash-ext:new"))
    crash(rig, scene.lease, 102)
    scene.assert_nothing_lost_and_budget_kept([101, 102])


def test_a_leases_namespace_goes_while_its_event_is_being_written(scene):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    product = scene.start(kubeconfig=proxy.kubeconfig())
    held = proxy.hold("POST", "/events")
    crash(rig, scene.lease, 101)
    held.wait()
    rig.api.delete(rig.api.get("namespaces", scene.lease.namespace))
    held.release()

    eventually(lambda: product.logs("action done", action="publish-event", result="no-effect"))
    wait_until_stored(rig, scene.lease, [101])
    assert product.logs(level="error") == []


def test_our_own_namespace_is_deleted_and_the_state_is_written_again(scene):
    rig, product = scene.rig, scene.start()
    scene.record_an_exit()
    scene.spend_the_restart()

    ours = rig.api.get("namespaces", "akash-ext")
    rig.api.delete(ours)
    crash(rig, scene.lease, 102)
    eventually(
        lambda: rig.api.get("namespaces", "akash-ext")["metadata"]["uid"] != ours["metadata"]["uid"]
    )
    scene.assert_nothing_lost_and_budget_kept([101, 102])
    assert product.findings("asked")
