from contextlib import closing

from msgspec.structs import replace

from akash_ext import PublishEvent
from akash_ext.actions.publish_event import publish_event
from akash_ext.clock import system_time
from akash_ext.config import KubernetesConfig
from akash_ext.kube.client import Kube
from tests.rig import CANARY, Lease, consistently, eventually, objects


def notes(rig, lease, reason, service="web"):
    """By the query that the provider's gateway makes for `lease-events --service`."""
    return [event["note"] for event in rig.lease_events(lease, service, reason=reason)]


def created(rig):
    return rig.audit.requests(verb="create", resource="events", code=201)


def test_with_the_plugin_off_the_tenant_is_told_nothing(rig):
    rig.add_node("node1")
    lease = rig.add_lease("web")
    product = rig.start_product({"plugins": {"pod-status": {"enabled": False}}})

    rig.audit.mark()
    rig.kubelet.exit_container(rig.pod(lease), 137)

    # The host stores the exit whichever plugins are on.
    eventually(lambda: rig.audit.writes(resource="configmaps"))
    consistently(lambda: rig.lease_events(lease, "web"), equals=[])
    assert product.findings(plugin="pod-status") == []


def test_an_exit_reaches_the_tenant_once_across_a_crash_and_the_loss_of_our_state(rig):
    rig.add_node("node1")
    lease, healthy = rig.add_lease("web", memory="16Gi"), rig.add_lease("web")
    product = rig.start_product()

    pod = rig.pod(lease)
    pod = rig.kubelet.exit_container(pod, 137, message=CANARY, ran_for=1920, restart=False)
    [note] = eventually(lambda: notes(rig, lease, "ContainerExited"))
    pod = rig.kubelet.restart_container(pod)
    [restart] = eventually(lambda: notes(rig, lease, "ContainerRestarted"))

    [status] = pod["status"]["containerStatuses"]
    exit, restarted_at = status["lastState"]["terminated"], status["state"]["running"]["startedAt"]
    assert "exit code 137 (Error)" in note
    assert f"web stopped at {exit['finishedAt']}" in note
    assert "restart count 0 before this exit; ran for 32 min" in note
    assert "killed, probably at the memory limit of 16Gi" in note
    assert f"restarted at {restarted_at}" in restart
    assert "restart count 1" in restart
    assert CANARY not in note + product.output()

    product.kill()
    for kind in ("configmaps", "leases"):
        for kept in rig.api.list(kind, "akash-ext"):
            rig.api.delete(kept)
    product.start().wait_ready()
    eventually(lambda: rig.audit.requests(verb="create", resource="events", code=409))
    assert len(created(rig)) == 2
    assert notes(rig, lease, "ContainerExited") == [note]
    assert rig.audit.writes(namespace=healthy.namespace) == []


def test_a_crash_loop_ends_in_one_current_summary_and_a_stuck_pod_gets_its_own(rig):
    rig.add_node("node1")
    lease = rig.add_lease("web")
    rig.start_product()
    rig.kubelet.stuck_images["tenant.invalid/typo:1"] = "ImagePullBackOff"
    rig.add_lease("db", dseq=lease.dseq, image="tenant.invalid/typo:1", wait=False)

    pod = rig.pod(lease, "web")
    for _ in range(4):
        rig.kubelet.exit_container(pod, 1, restart=False)
    eventually(lambda: "stopped 4 times" in notes(rig, lease, "ServiceSummary")[0])
    rig.kubelet.exit_container(pod, 139, restart=False)
    eventually(lambda: "stopped 5 times" in notes(rig, lease, "ServiceSummary")[0])

    [summary] = notes(rig, lease, "ServiceSummary")
    assert "SIGSEGV" in summary
    assert "The provider may close the lease" in summary
    assert len(notes(rig, lease, "ContainerExited")) == 3
    [stuck] = eventually(lambda: notes(rig, lease, "ServiceSummary", "db"))
    assert "The image cannot be pulled" in stuck


def test_a_storm_in_one_lease_costs_few_writes_and_does_not_hold_up_another(rig):
    rig.add_node("node1", gpus=1)
    quiet = rig.add_lease("web")
    product = rig.start_product({"plugins": {"gpu-health": {"enabled": False}}})
    rig.kubelet.lose_card("node1")
    noisy = rig.add_lease("web", gpu=1, wait=False)

    def rejections():
        finding = product.wait_for_finding("service-exited", namespace=noisy.namespace)
        return finding["details"]["rejected_pods"]

    eventually(lambda: rejections() >= 20)
    rig.kubelet.exit_container(rig.pod(quiet), 137)
    eventually(lambda: notes(rig, quiet, "ContainerExited"))
    eventually(lambda: rejections() >= 60)

    eventually(lambda: len(notes(rig, noisy, "PodEnded")), equals=1)
    assert "working GPU" in eventually(lambda: notes(rig, noisy, "ServiceSummary"))[0]
    assert len(created(rig)) < rejections() / 3


def test_a_liveness_kill_is_named_from_the_kubelets_event(rig):
    rig.add_node("node1")
    probed, other = (rig.add_lease("web", liveness_probe=True) for _ in range(2))
    rig.start_product()

    rig.kubelet.fail_liveness_probe(rig.pod(probed))
    rig.kubelet.exit_container(rig.pod(other), 137, ran_for=20)

    named = "because its liveness probe failed"
    eventually(lambda: any(named in each["note"] for each in rig.lease_events(probed, "web")))
    eventually(lambda: notes(rig, other, "ContainerExited"))
    assert named not in str(rig.lease_events(other, "web"))


def test_a_sandbox_that_cannot_be_made_is_explained_from_the_kubelets_event(rig):
    rig.add_node("node1")
    rig.kubelet.stuck_images["tenant.invalid/app:1"] = "ContainerCreating"
    lease = rig.add_lease("web", memory="1Mi", wait=False)
    [pod] = eventually(lambda: rig.pods(lease))
    cause = "Failed to create pod sandbox: container init was OOM-killed (memory limit too low?)"
    rig.kubelet.report(pod, "FailedCreatePodSandBox", cause)
    rig.start_product()

    [note] = eventually(lambda: notes(rig, lease, "ServiceSummary"))
    assert note.startswith("The memory limit of 1Mi is too low for the pod to start")


def test_a_plain_reboot_is_one_stop_and_blames_no_gpu(rig):
    rig.add_node("node1", gpus=4)
    leases = [rig.add_lease("web", gpu=1) for _ in range(4)] + [rig.add_lease("web")]
    product = rig.start_product()

    rig.kubelet.reboot("node1", plugin=False)
    waiting = product.wait_for_finding("pod-unplaceable", namespace=leases[0].namespace)
    assert waiting["details"]["cause"] == "gpus-unavailable"
    rig.kubelet.register_plugin("node1")

    for lease in leases:
        rig.pod(lease)
        [note] = eventually(lambda lease=lease: notes(rig, lease, "ContainerExited"))
        assert note.startswith("The node rebooted")
        assert notes(rig, lease, "PodEnded") == []
        assert "Ask for less" not in str(rig.lease_events(lease, "web"))
    assert [f["details"]["exits"] for f in product.findings("service-exited")] == [1] * 5
    assert product.logs("finding opened", plugin="gpu-health") == []


def test_the_api_server_takes_whatever_a_plugin_asks_to_publish(rig):
    lease = Lease(1)
    rig.api.create(objects.lease_namespace(lease))
    note = "\x1b[2J\n" + "\u20ac" * 2000
    event = PublishEvent(
        key="a/b c", reason="R" * 200, note=note, pod="web-0", service="not a label"
    )
    settings = KubernetesConfig(kubeconfig=str(rig.control_plane.kubeconfig()))

    with closing(Kube(settings, read_only=False)) as kube:

        def publish(into=lease.namespace, **changes):
            whole_second = system_time().replace(microsecond=0)
            return publish_event(kube, "mine", into, replace(event, **changes), whole_second)

        assert publish() == publish(note="again") == "worked"
        [kept] = [each["note"] for each in rig.lease_events(lease)]
        assert (kept.isprintable(), 1020 <= len(kept.encode()) <= 1024) == (True, True)

        assert publish(note="new", keep_current=True) == "worked"
        assert [each["note"] for each in rig.lease_events(lease)] == ["new"]

        assert publish("gone") == "no-effect"
