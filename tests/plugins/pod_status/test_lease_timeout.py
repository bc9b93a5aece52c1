"""Telling how long the provider bears a service that is down."""

import json

import pytest

from akash_ext.sources.provider.workload import decode_provider_workload, lease_timeout
from tests.rig import eventually, objects

UNKNOWN = "after about 8 minutes, unless its default was changed"


def stateful_set(chart="", **monitor):
    variables = [{"name": f"AKASH_MONITOR_{k}", "value": value} for k, value in monitor.items()]
    variables += [{"name": "TOKEN", "valueFrom": {}}, {"name": "ODD", "value": 1}]
    spec = {"template": {"spec": {"containers": [{"name": "provider", "env": variables}]}}}
    return json.dumps({"metadata": {"name": "p", "labels": {"helm.sh/chart": chart}}, "spec": spec})


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        (stateful_set(MAX_RETRIES="40"), "after about 8 minutes"),
        (stateful_set(MAX_RETRIES="626", RETRY_PERIOD="4s"), "after about 2 hours"),
        (stateful_set(MAX_RETRIES="2304", RETRY_PERIOD="30s"), "after about 24 hours"),
        (stateful_set(MAX_RETRIES="40", RETRY_PERIOD="1m22.5s"), "after about 60 minutes"),
        (stateful_set("provider-19.0.2", MAX_RETRIES="0"), "after about 0 seconds"),
        (stateful_set("provider-11.5.3"), "after about 8 minutes, unless its default was changed"),
        (stateful_set("provider-11.5.5"), "after about 2 hours, unless its default was changed"),
        (stateful_set("provider-18.0.2"), "after about 24 hours, unless its default was changed"),
        (stateful_set("provider-19.0.2", MAX_RETRIES="many"), UNKNOWN),
        (stateful_set(MAX_RETRIES="40", RETRY_PERIOD="4"), UNKNOWN),
        (stateful_set("another-1.2.3"), UNKNOWN),
    ],
)
def test_the_figure_comes_from_the_settings_else_from_the_chart(workload, words):
    _, found = decode_provider_workload(workload)
    assert str(lease_timeout(found.settings, found.chart)) == words


@pytest.mark.parametrize("kept_in", ["env", "ConfigMap"])
def test_a_tenant_whose_pod_cannot_be_placed_is_told_the_figure(rig, kept_in):
    rig.add_node("node1")
    settings = {"AKASH_MONITOR_MAX_RETRIES": "626"}
    manifests = objects.akash_services(provider_environment=settings if kept_in == "env" else None)
    if kept_in == "ConfigMap":
        metadata = {"name": "akash-provider-main", "namespace": objects.SERVICES_NAMESPACE}
        [container] = manifests[1]["spec"]["template"]["spec"]["containers"]
        container["envFrom"] = [{"configMapRef": {"name": metadata["name"]}}]
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        manifests.insert(1, config_map | {"data": settings})
    for manifest in manifests:
        rig.api.create(manifest)
    rig.start_product({"plugins": {"pod-status": {"unschedulable_seconds": 0}}})

    lease = rig.add_lease(cpu=64, wait=False)

    eventually(lambda: "after about 2 hours" in rig.lease_events(lease, "web")[0]["note"])
