"""The chart on the real control plane, with the product under the chart's service accounts."""

from contextlib import closing

from tests.agent.machine import add_device, xid
from tests.deploy.chart import AGENT, ALL_ACTIONS, NAMESPACE, RELEASE, Release, permissions
from tests.rig import eventually, objects
from tests.rig.api import Api, ApiError

ACCOUNT = f"system:serviceaccount:{NAMESPACE}:"
CARD = "0000:3b:00"
QUICK = {"inventory-gate": {"confirm_seconds": 1}}


def pods_of(rig, component):
    return rig.api.list("pods", NAMESPACE, f"app.kubernetes.io/component={component}")


def close_orders_until(provider, condition):
    """The chart's own pods make the operator push too, which may clear a ghost before we do."""

    def after_an_order():
        provider.order(cpu="0.1").close()
        return condition()

    eventually(after_an_order, interval=1)


def test_the_five_incidents_are_fixed_with_the_charts_permissions(rig, webhook):
    for name in ("node1", "node2", "node3"):
        rig.add_node(name, gpus=8)
    provider = rig.start_provider("0.6.2")
    config = {"actions": {"allow": ALL_ACTIONS}, "plugins": QUICK}
    release = Release(rig).install({"config": config})
    product = release.start_controller(env={"AKASH_EXT_NOTIFY_URLS": webhook.url})
    agent = release.agent("node2")
    add_device(agent.sysfs, CARD)
    agent.start(*agent.arguments)

    # A tenant learns why its container ended.
    lease = rig.add_lease("vllm", prefer="node1")
    rig.kubelet.exit_container(rig.pod(lease), 137, "Error")
    eventually(lambda: any("137" in event["note"] for event in rig.lease_events(lease, "vllm")))

    # Only the kubelet's Event says that a liveness probe stopped a container.
    probed = rig.add_lease("api", liveness_probe=True)
    rig.kubelet.fail_liveness_probe(rig.pod(probed))
    eventually(lambda: "its liveness probe failed" in str(rig.lease_events(probed, "api")))

    # Ghost capacity comes back, by a new refresh pod and then by touching it.
    def released_by_a_touch():
        provider.order(gpu=8).close()
        eventually(lambda: provider.available("gpu"), equals=24)
        return rig.audit.requests(verb="patch", resource="pods", code=200)

    eventually(released_by_a_touch)

    # The operator counts before the device plugin has registered.
    rig.add_node("node4", gpus=8, plugin=False)
    eventually(lambda: provider.available("gpu", "node4"), equals=0)
    rig.kubelet.register_plugin("node4")
    eventually(lambda: provider.available("gpu", "node4"), equals=8)
    assert provider.operator.restarts == 1

    # A dead pod makes the count wrap.
    evicted = rig.add_lease("train", gpu=8, prefer="node3")
    rig.kubelet.evict(rig.pod(evicted))
    eventually(lambda: product.logs("finding closed", code="count-impossible", node="node3"))
    assert rig.pods(evicted, phase="Failed") == []
    eventually(lambda: provider.available("gpu", "node3"), equals=0)

    # A card falls off the bus, and is back after a reboot.
    agent.write_kernel_log(xid(79, CARD, "GPU has fallen off the bus."))
    eventually(lambda: rig.api.list("events", "default", "akash-ext.io/role=event"))
    assert rig.is_cordoned("node2")
    eventually(lambda: any("gpu-fault on node2" in title for title in webhook.titles))
    agent.set_boot_id(rig.kubelet.reboot("node2"))
    eventually(lambda: not rig.is_cordoned("node2"))

    def told():
        return [title.split()[1] for title in webhook.titles if "gpu-fault on node2" in title]

    eventually(told, equals=["CRITICAL:", "RESOLVED:"])
    assert "secret-token" not in product.output() + product.get("/").text

    assert product.command("pause").returncode == product.command("resume").returncode == 0
    assert product.findings("permission-missing") == []
    assert rig.audit.requests(code=(401, 403)) == []
    assert product.logs("action failed") == []
    used = {
        (r.verb, "/".join(filter(None, (r.resource, r.subresource))))
        for r in rig.audit.requests(user=ACCOUNT + RELEASE)
    }
    granted = {
        (verb, resource) for verb, _, resource, _, _ in permissions(release.manifests, RELEASE)
    }
    # An Event is deleted only to renew it.
    assert granted - used <= {("delete", "events")}


def test_the_life_of_a_release(rig):
    rig.add_node("node1", gpus=8)
    rig.add_node("held", gpus=8, labels={"akash.network": None, "nvidia.com/gpu.present": None})
    taints = [{"key": "akash-ext.io/hold", "effect": "NoSchedule"}]
    rig.api.patch(rig.node("held"), {"spec": {"unschedulable": True, "taints": taints}})
    provider = rig.start_provider()
    tenants = {"enabled": True, "service": {"type": "NodePort", "nodePort": 30471}}
    read_only = {"actions": {"allow": []}, "http": {"tenant_proxy_ends_tls": True}}
    values = {"config": read_only, "tenant": tenants, "agent": {"tolerations": []}}
    release = Release(rig).install(values)

    eventually(
        lambda: sorted(pod["spec"]["nodeName"] for pod in pods_of(rig, "agent")),
        equals=["held", "node1"],
    )
    (first,) = eventually(lambda: pods_of(rig, "controller"))

    # The API server takes the controller's pod under its strictest standard.
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    rig.api.create(objects.namespace("strict", restricted))
    rig.api.ensure(objects.manifest("ServiceAccount", RELEASE, "strict"))
    rig.api.create(objects.manifest("Pod", "copy", "strict", spec=first["spec"]))

    # A config that asks for more than the release grants.
    greedy = {"actions": {"allow": ["refresh-inventory"]}, "http": {"tenant_listen": ""}}
    product = release.start_controller(greedy)
    missing = eventually(lambda: product.findings("permission-missing"))
    message = f"Missing permission: create pods in namespace {NAMESPACE}"
    assert message in [finding["message"] for finding in missing]
    close_orders_until(provider, lambda: product.logs("action failed", action="refresh-inventory"))

    release.install({})
    close_orders_until(provider, lambda: product.logs("action done", action="refresh-inventory"))
    name = first["metadata"]["name"]
    eventually(lambda: any(pod["metadata"]["name"] != name for pod in pods_of(rig, "controller")))

    assert product.stop() == 0
    release.helm("uninstall", RELEASE)
    cleanup = rig.product({"state": {"namespace": NAMESPACE}})
    assert "akash-ext-leader" in cleanup.command("cleanup", "--yes").stdout
    assert rig.api.find("pods", "akash-ext-refresh", NAMESPACE) is None
    assert "left nothing" in cleanup.command("cleanup", "--dry-run").stdout
    assert rig.api.find("daemonsets", AGENT, NAMESPACE) is None
    assert rig.api.list("clusterroles", labels="app.kubernetes.io/name=akash-ext") == []


def test_the_admission_policy_narrows_what_rbac_cannot(rig):
    rig.add_node("node1")
    rig.start_provider()
    lease = rig.add_lease()
    Release(rig).install({"config": {"actions": {"allow": ALL_ACTIONS}}})
    plane = rig.control_plane
    api = Api(plane.port, plane.key_pair.certificate, plane.token_for(NAMESPACE, RELEASE))
    tenants = f"/api/v1/namespaces/{lease.namespace}/pods/{rig.pod(lease)['metadata']['name']}"
    other_pod = objects.plain_pod("akash-ext-refresh", NAMESPACE)
    evicting = {"spec": {"taints": [{"key": "akash-ext.io/hold", "effect": "NoExecute"}]}}

    def refusal(method, path, body=None):
        try:
            api.request(method, path, body, {"dryRun": "All"})
        except ApiError as error:
            return str(error)
        return ""

    eventually(lambda: "may delete only" in refusal("DELETE", tenants))
    providers = "/api/v1/namespaces/akash-services/pods/akash-provider-0"
    assert "may delete only" in refusal("DELETE", providers)
    assert "may create only" in refusal("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", other_pod)
    node = "/api/v1/nodes/node1"
    for path in (node, f"{node}/status"):
        assert "may not relabel" in refusal("PATCH", path, {"metadata": {"labels": {"a": "b"}}})
    assert "may not relabel" in refusal("PATCH", node, evicting)
    evicting["spec"]["taints"][0]["effect"] = "NoSchedule"
    assert refusal("PATCH", node, evicting) == ""
    api.close()


def test_an_agent_can_write_only_its_own_nodes_report(rig):
    rig.add_node("node1")
    rig.start_provider()
    Release(rig).install({}).start_controller()
    plane, leases = rig.control_plane, f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"

    def refusal(node, method, path, body):
        token = plane.token_for(NAMESPACE, AGENT, node)
        with closing(Api(plane.port, plane.key_pair.certificate, token)) as api:
            try:
                api.request(method, path, body, {"dryRun": "All"})
            except ApiError as error:
                return str(error)
        return ""

    own, other = ({"metadata": {"name": f"agent-{name}"}} for name in ("node1", "node2"))
    eventually(lambda: "its own node" in refusal("node1", "POST", leases, other))
    assert "its own node" in refusal("node1", "PATCH", f"{leases}/akash-ext-leader", {"spec": {}})
    assert "its own node" in refusal(None, "POST", leases, own)
    assert refusal("node1", "POST", leases, own) == ""


def controllers_nodes(rig):
    pods = (pod for pod in pods_of(rig, "controller") if "deletionTimestamp" not in pod["metadata"])
    return sorted(pod["spec"].get("nodeName", "") for pod in pods)


def test_the_controller_avoids_gpu_nodes_and_no_cordon_keeps_it_out(rig):
    for name in ("gpu1", "gpu2", "gpu3"):
        rig.add_node(name, gpus=8, labels={"nvidia.com/gpu.present": "true"})
    rig.add_node("cpu1", cpu=4)
    rig.start_provider()
    Release(rig).install({"agent": {"enabled": False}})
    eventually(lambda: controllers_nodes(rig), equals=["cpu1"])

    for name in ("gpu1", "gpu2", "gpu3", "cpu1"):
        rig.cordon(name)
    (before,) = pods_of(rig, "controller")
    rig.api.delete(before)
    running = lambda: rig.api.list("pods", NAMESPACE, fields="status.phase=Running")  # noqa: E731
    eventually(lambda: {pod["metadata"]["uid"] for pod in running()} - {before["metadata"]["uid"]})

    # The API server gives 300 s to every pod that does not say otherwise.
    tolerations = pods_of(rig, "controller")[0]["spec"]["tolerations"]
    seconds = {each["key"].partition("/")[2]: each.get("tolerationSeconds") for each in tolerations}
    assert (seconds["not-ready"], seconds["unreachable"]) == (45, 5)


def test_two_replicas_are_on_different_nodes_also_after_an_upgrade(rig):
    rig.add_node("cpu1")
    rig.add_node("gpu1", gpus=8, labels={"nvidia.com/gpu.present": "true"})
    rig.start_provider()
    release = Release(rig)

    def uids():
        return {pod["metadata"]["uid"] for pod in pods_of(rig, "controller")}

    def install(allow):
        before = uids()
        release.install({"controller": {"replicas": 2}, "config": {"actions": {"allow": allow}}})
        eventually(lambda: before.isdisjoint(uids()))
        eventually(lambda: controllers_nodes(rig), equals=["cpu1", "gpu1"])

    install([])
    install(["cordon"])


def test_the_maintenance_command_of_the_charts_notes_works_with_its_permissions(rig):
    rig.add_node("node1")
    rig.start_provider()
    release = Release(rig)
    for allow in ([], ["cordon"]):
        release.install({"config": {"actions": {"allow": allow}}})
        command = release.helm("get", "notes", RELEASE).rpartition("-- akash-ext ")[2]
        product = release.process("deployments", RELEASE)
        if not allow:
            refused = product.command("maintenance", "node1", "--for", "2h", "--cordon")
            assert "Add cordon to actions.allow" in refused.stderr
        arguments = command.replace("NODE", "node1").split()
        eventually(lambda: product.command(*arguments).returncode, equals=0)  # noqa: B023
        assert rig.is_cordoned("node1") == bool(allow)
