"""Telling how long the provider bears a service that is down."""

import json

import pytest

from akash_ext.sources.provider.workload import decode_provider_workload
from tests.rig import eventually, objects

UNKNOWN = "after 8 minutes to 24 hours, depending on its settings"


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
    assert str(decode_provider_workload(workload)[1].lease_timeout) == words


def test_a_tenant_whose_pod_cannot_be_placed_is_told_the_figure(rig):
    rig.add_node("node1")
    for manifest in objects.akash_services(
        provider_environment={"AKASH_MONITOR_MAX_RETRIES": "626"}
    ):
        rig.api.create(manifest)
    rig.start_product({"plugins": {"pod-status": {"unschedulable_seconds": 0}}})

    lease = rig.add_lease(cpu=64, wait=False)

    eventually(lambda: "after about 2 hours" in rig.lease_events(lease, "web")[0]["note"])
