"""Releasing ghost capacity on the real control plane, beside the stand-in provider."""

import json
import threading

import pytest

from tests.rig import consistently, eventually, objects

OFF = {"plugins": {"reservation-release": {"enabled": False}}}
POLLING = {"provider": {"follow_log": False, "status_seconds": 0.5}}


def refreshes(product, **fields):
    return product.logs("action done", action="refresh-inventory", **fields)


def our_pods(rig):
    return rig.api.list("pods", "akash-ext")


def offers(provider, gpus):
    return eventually(lambda: provider.available("gpu"), equals=gpus)


def loud(product):
    logs = product.logs(plugin="reservation-release")
    return [line for line in logs if line["level"] != "info" or "escalated" in line["event"]]


def test_without_the_plugin_the_leak_stays_and_check_reports_it(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    rig.start_product(OFF)

    order = provider.order(gpu=8)
    order.close()

    checked = rig.command("check", "--json")
    report = json.loads(checked.stdout)
    (ghost,) = [each for each in report["findings"] if each["code"] == "ghost-capacity"]
    assert (checked.returncode, ghost["severity"], ghost["details"]["gpu"]) == (1, "warning", 8)
    assert ghost["actions"] == ["refresh-inventory"]
    assert [(each["id"], each["outcome"]) for each in report["orders"]] == [(order.id, "closed")]
    consistently(lambda: provider.available("gpu"), equals=0)
    assert our_pods(rig) == []


def test_dropped_reservations_come_back_and_live_ones_stay(rig):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    rig.api.patch(objects.namespace("akash-ext"), {"metadata": {"labels": restricted}})
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=8)
    provider = rig.start_provider(overcommit={"cpu": 100, "memory": 50})
    product = rig.start_product()

    provider.order(gpu=2, cpu=8, volumes={"ram": "8Gi"})
    consistently(lambda: not our_pods(rig), 1.5)

    provider.order(gpu=6).close()
    offers(provider, 14)
    eventually(lambda: our_pods(rig)[0]["status"]["reason"], equals="NodeAffinity")
    provider.operator.settle()
    provider.price_script = lambda owner, request: None
    assert provider.order(gpu=8).state == "declined"
    offers(provider, 14)

    eventually(lambda: not product.findings("ghost-capacity"))
    closed = eventually(lambda: product.logs("finding closed", code="ghost-capacity"))
    assert all(line["seconds"] > 0 for line in closed)
    (pod,) = our_pods(rig)
    (container,) = pod["spec"]["containers"]
    assert (container["resources"], container["imagePullPolicy"]) == ({}, "Never")
    assert "volumes" not in pod["spec"]
    eventually(lambda: rig.audit.requests(verb="patch", name="akash-ext-refresh"))
    assert rig.audit.writes(namespace="akash-services") == []

    # Nothing is pushed for a cordoned node, so the pod has to move, here after a crash.
    product.kill()
    rig.cordon(pod["spec"]["nodeName"])
    offers(provider, 6)
    provider.order(gpu=4)
    assert provider.available("gpu") == 2
    rig.api.delete(rig.api.list("leases", "akash-ext")[0])
    product.start().wait_ready()
    offers(provider, 6)
    (moved,) = our_pods(rig)
    assert moved["spec"]["nodeName"] != pod["spec"]["nodeName"]
    assert loud(product) == []


def test_before_v0_6_7_the_pod_is_created_and_deleted_and_that_is_remembered(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider("0.6.2")
    product = rig.start_product(POLLING)

    def release_one():
        provider.order(gpu=8).close()
        offers(provider, 8)
        eventually(lambda: not product.findings("ghost-capacity"))

    for count in (1, 2):
        release_one()
        eventually(lambda: len(refreshes(product, result="worked")), equals=count)
    assert len(refreshes(product, result="no-effect")) == 1
    product.stop()
    product.start().wait_ready()
    rig.audit.mark()
    release_one()

    verbs = eventually(lambda: [each.verb for each in rig.audit.writes(resource="pods")][1:])
    assert verbs[-1] == "delete"
    assert rig.audit.requests(verb="patch", resource="pods") == []
    assert rig.audit.requests(subresource="log") == []
    assert our_pods(rig) == []
    assert loud(product) == []


def test_a_leak_hidden_by_a_lease_that_is_pulling_its_image_comes_back(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    product = rig.start_product(POLLING)
    lease = provider.order(gpu=6, cpu=8, memory="8Gi", storage="8Gi").win(wait=False)
    rig.pod(lease)
    provider.operator.settle()
    offers(provider, 2)
    provider.order(gpu=2).close()

    offers(provider, 2)
    assert loud(product) == []


@pytest.mark.parametrize("version", ["0.6.2", "0.16.2"])
def test_spam_that_retakes_everything_at_once_never_escalates(rig, version):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider(version, price_script=lambda owner, request: None)
    product = rig.start_product()
    stop, declined = threading.Event(), []

    def spam():
        while not stop.wait(0.01):
            if provider.order(gpu=8).state == "declined":
                declined.append(1)

    spammer = threading.Thread(target=spam)
    spammer.start()
    try:
        eventually(lambda: len(declined) >= 8)
    finally:
        stop.set()
        spammer.join()

    offers(provider, 8)
    eventually(lambda: not product.findings("ghost-capacity"))
    assert loud(product) == []
    assert len(our_pods(rig)) <= 1


def test_a_pod_that_was_given_requests_is_never_deleted(rig):
    """Deleting it would make the inventory operator round its CPU count."""
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]}
    path = "/api/v1/namespaces/akash-ext/limitranges"
    rig.api.request("POST", path, objects.manifest("LimitRange", "defaults", spec=limits))
    rig.add_node("node1", gpus=8)
    rig.start_provider("0.5.4").order(gpu=8).close()
    try:
        product = rig.start_product()
        (failure, *_) = eventually(lambda: product.logs("action failed"))
    finally:
        rig.api.request("DELETE", f"{path}/defaults")

    assert "LimitRange" in failure["error"]
    assert rig.audit.requests(verb="delete", resource="pods") == []
