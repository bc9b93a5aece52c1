"""With no product running, the rig shows each fault, and its tools do what they say."""

import contextlib
import json
import subprocess
import tomllib

import pytest
import requests

from tests.rig import Lease, Rig, consistently, eventually, objects, program
from tests.rig.api import Api, ApiError
from tests.rig.product import to_toml

SERVICES = objects.SERVICES_NAMESPACE
PROVIDER_LOG = f"/api/v1/namespaces/{SERVICES}/pods/{objects.PROVIDER_POD}/log"


def fetch(url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, timeout=30, **options)


def restart_operator(rig):
    operator = rig.provider.operator
    restarts = operator.restarts
    rig.api.delete(rig.api.list("pods", SERVICES, "app.kubernetes.io/name=inventory")[0])
    eventually(lambda: operator.restarts, equals=restarts + 1)
    operator.settle()


@pytest.fixture
def client(rig):
    """Makes clients that log in as the product does, directly or through a proxy's URL."""
    with contextlib.ExitStack() as stack:

        def connect(url=rig.control_plane.url, token=None):
            user = json.loads(rig.control_plane.kubeconfig(token=token).read_text())["users"][0]
            port, certificate = int(url.rpartition(":")[2]), rig.control_plane.key_pair.certificate
            api = Api(port, certificate, user["user"]["token"])
            return stack.enter_context(contextlib.closing(api))

        yield connect


def test_a_lease_namespace_is_named_as_the_provider_names_it():
    """The namespace is the one that provider v0.10.5 made for these throwaway accounts."""
    owner = "akash1vkmjsqw78k2fpz0lzjqr0kavnhh8rwfqlf7nks"
    lease = Lease(1002, owner, provider="akash1u4a6axwm040fphw07y44qgeqsxgw4ytf8eppax")
    assert lease.namespace == "30d21qs97iqo53rnkimhd26mn2q4utcebl95n0qe674e0"


def test_config_is_written_as_toml():
    config = {"plugins": {"gpu-health": {"xids": {"79": "é"}, "rules": [{"on": True}]}}, "n": 0.5}
    assert tomllib.loads(to_toml(config)) == config


def test_an_exit_shows_in_the_pod_but_not_in_the_tenants_events(rig):
    rig.add_node("node1")
    lease = rig.add_lease("vllm")

    pod = rig.kubelet.exit_container(rig.pod(lease), 137, restart=False)
    pod = rig.kubelet.exit_container(pod, 137, "OOMKilled")

    [container] = pod["status"]["containerStatuses"]
    assert container["restartCount"] == 2
    assert container["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert eventually(lambda: rig.lease_events(lease, reason="Scheduled"))
    assert rig.lease_events(lease, "vllm") == []


def test_unhealthy_gpus_cost_two_pods_and_a_kubelet_restart_none(rig):
    rig.add_node("node1", gpus=8)
    survivor = rig.add_lease(gpu=1)
    rig.kubelet.restart("node1")
    assert rig.node("node1")["status"]["allocatable"]["nvidia.com/gpu"] == "0"
    rig.kubelet.register_plugin("node1")

    rig.kubelet.mark_all_unhealthy("node1")
    lease = rig.add_lease(gpu=1, wait=False)

    eventually(lambda: rig.lease_events(lease, reason="FailedScheduling"))
    assert len(rig.pods(lease, phase="Failed")) == 2
    assert rig.pod(survivor)["status"]["containerStatuses"][0]["restartCount"] == 0


@pytest.mark.parametrize(
    ("version", "after_annotating", "after_deleting"),
    [("0.5.4", 0, 0), ("0.5.12", 0, 8), ("0.6.7", 8, 8)],
)
def test_leak_capacity_lasts_until_a_push(rig, version, after_annotating, after_deleting):
    rig.add_node("node1", gpus=8)
    pod = rig.api.create(objects.plain_pod("bystander", node="node1"))
    provider = rig.start_provider(version)

    provider.order(gpu=8).close()

    inventory = fetch(provider.url, verify=provider.certificate).json()["cluster"]["inventory"]
    assert "pending" not in inventory
    assert provider.order(gpu=1).state == "no-capacity"
    rig.api.patch(pod, {"metadata": {"annotations": {"touched": "yes"}}})
    provider.operator.settle()
    assert provider.available("gpu") == after_annotating
    rig.api.delete(pod, gracePeriodSeconds=0)
    provider.operator.settle()
    assert provider.available("gpu") == after_deleting


def test_a_refusing_price_script_leaves_a_leak_and_a_won_lease_does_not(rig, tmp_path):
    script = tmp_path / "price.sh"
    script.write_text('#!/bin/sh\ngrep -q a100 && [ "$AKASH_OWNER" = akash1good ] && echo 1.5\n')
    script.chmod(0o755)
    rig.add_node("node1", gpus=8, cpu=32)
    provider = rig.start_provider(price_script=script, overcommit={"cpu": 100})

    assert provider.order("akash1spam", gpu=4).state == "declined"
    assert provider.available("gpu") == 4

    provider.order("akash1good", gpu=1, cpu=4, count=2, volumes={"ram": "1Gi"}).win()
    assert (provider.available("gpu"), provider.available("cpu")) == (6, 28_000)


def test_an_old_operator_keeps_its_first_count_until_it_restarts(rig):
    rig.add_node("node1", gpus=8, plugin=False)
    provider = rig.start_provider("0.6.4")

    rig.kubelet.register_plugin("node1")
    provider.operator.settle()
    assert provider.available("gpu") == 0

    restart_operator(rig)
    assert provider.available("gpu") == 8


@pytest.mark.parametrize(("version", "shown"), [("0.6.7", 2**64 - 1), ("0.10.6", 0)])
def test_a_plugin_bounce_makes_the_count_negative(rig, version, shown):
    rig.add_node("node1", gpus=8)
    rig.add_lease(gpu=1)
    provider = rig.start_provider(version)

    rig.kubelet.stop_plugin("node1")

    eventually(lambda: provider.available("gpu"), equals=shown)
    gpus = fetch(provider.operator.url).json()["nodes"][0]["resources"]["gpu"]
    assert gpus["quantity"] == {"allocatable": "0", "allocated": "1", "capacity": "8"}


def test_a_restart_fixes_lost_info_and_a_missed_node_but_not_an_unknown_model(rig):
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=8, model="b300")
    provider = rig.start_provider()
    provider.operator.lose_info("node1")
    provider.operator.miss_node("node2")
    provider.operator.forget_model("b300")
    assert provider.offered_nodes() == ["node1"]
    assert provider.order(gpu=1).state == "no-capacity"

    restart_operator(rig)

    assert provider.offered_nodes() == ["node1", "node2"]
    assert objects.model_label("a100") in rig.node("node1")["metadata"]["labels"]
    assert objects.model_label("b300") not in rig.node("node2")["metadata"]["labels"]


@pytest.mark.parametrize(("version", "forgets_rejected_pods"), [("0.6.6", False), ("0.6.7", True)])
def test_a_lost_card_makes_a_storm_that_a_cordon_stops_and_a_reboot_fixes(
    rig, version, forgets_rejected_pods
):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider(version)
    rig.kubelet.lose_card("node1")
    lease = rig.add_lease(gpu=1, wait=False)
    eventually(lambda: len(rig.pods(lease, phase="Failed")) > 10)

    rig.cordon("node1")

    eventually(lambda: rig.lease_events(lease, reason="FailedScheduling"))
    eventually(lambda: "akash.network" not in rig.node("node1")["metadata"]["labels"])
    eventually(provider.offered_nodes, equals=[])

    rig.kubelet.reboot("node1", not_ready=True)
    rig.cordon("node1", False)

    assert rig.pod(lease)
    eventually(provider.offered_nodes, equals=["node1"])
    provider.operator.settle()
    assert (provider.available("gpu") == 7) == forgets_rejected_pods


@pytest.mark.parametrize(("version", "mark"), [("0.5.4", "Z I["), ("0.10.0", "\x1b[32mINF")])
def test_the_api_server_streams_the_providers_log(rig, version, mark):
    rig.add_node("node1")
    provider = rig.start_provider(version)
    query = {"follow": "true", "timestamps": "true", "tailLines": 0}
    with contextlib.closing(rig.api.open(PROVIDER_LOG, query)) as connection:
        log = connection.getresponse()

        provider.order()

        line = log.readline().decode()
    assert "order detected" in line
    assert mark in line


def test_the_provider_can_answer_badly_or_not_at_all(rig):
    rig.add_node("node1")
    provider = rig.start_provider()
    for fault in ("down", "html", "half"):
        provider.endpoint.fault = fault
        with pytest.raises(requests.RequestException):
            fetch(provider.url, verify=provider.certificate).json()

    provider.endpoint.fault = None
    provider.scale(0)
    with pytest.raises(requests.ConnectionError):
        fetch(provider.url, verify=provider.certificate)


def test_only_the_products_requests_are_audited(rig, client):
    rig.add_node("node1")
    client().create(objects.manifest("ConfigMap", "state", "akash-ext"))
    rig.api.create(objects.manifest("ServiceAccount", "powerless", "akash-ext"))
    with pytest.raises(ApiError):
        client(token=rig.control_plane.token_for("akash-ext", "powerless")).list("nodes")

    eventually(
        lambda: sorted((each.verb, each.resource, each.code) for each in rig.audit.requests()),
        equals=[("create", "configmaps", 201), ("list", "nodes", 403)],
    )


def test_the_proxy_refuses_stalls_and_expires(rig, client):
    proxy = rig.start_proxy()
    api = client(proxy.url)
    proxy.refuse(429, "GET", "/nodes", times=1, retry_after=1)
    with pytest.raises(ApiError, match="429"):
        api.list("nodes")

    watch = api.watch("nodes", lambda old, new: None)
    rig.add_node("node1")
    eventually(lambda: len(watch.objects) == 1 and proxy.open_watches())
    proxy.stall_watches()
    rig.add_node("node2")
    consistently(lambda: len(watch.objects), 0.3, equals=1)
    proxy.expire_watches()
    eventually(lambda: len(watch.objects), equals=2)
    watch.stop()


def test_the_proxy_holds_requests_and_reaches_the_stand_ins(rig):
    rig.add_node("node1")
    rig.start_provider()
    proxy = rig.start_proxy()
    path = f"/api/v1/namespaces/{SERVICES}/services/https:akash-provider:8443/proxy/status"
    held = proxy.hold("GET", "/status")
    command = [program("kubectl"), "--kubeconfig", proxy.kubeconfig(), "get", "--raw", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as kubectl:
        held.wait()
        assert rig.provider.endpoint.requests == 0
        held.release()
        assert json.load(kubectl.stdout)["address"] == objects.PROVIDER


def test_old_watches_expire_and_the_stand_ins_carry_on(rig):
    version = rig.add_node("node1")["metadata"]["resourceVersion"]

    rig.control_plane.expire_watches()

    query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 5}
    assert (
        eventually(lambda: rig.api.request("GET", "/api/v1/nodes", query=query))["object"]["code"]
        == 410
    )
    assert rig.pod(rig.add_lease())


def test_nothing_is_left_for_the_next_test(control_plane):
    with Rig(control_plane) as rig:
        rig.add_node("node1", gpus=1)
        rig.add_device_plugin()
        rig.api.delete(objects.lease_namespace(rig.add_lease()))
        rig.kubelet.lose_card("node1")
        storm = rig.add_lease(gpu=1, wait=False)
        eventually(lambda: rig.pods(storm, phase="Failed"))

    assert len(control_plane.api.list("namespaces")) == 4
    eventually(lambda: control_plane.api.list("pods") + control_plane.api.list("nodes"), equals=[])
