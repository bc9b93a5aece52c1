"""`akash-ext bundle` on the real control plane, and `check` on what it saves."""

import json
import re

import pytest

from tests.agent import machine
from tests.cli.command import akash_ext
from tests.host.support import crash, wait_until_stored
from tests.plugins.gpu_health import cluster
from tests.rig import eventually, objects

OTHER_OWNER = "akash1" + "z" * 38
ADDRESS = re.compile(r"akash1[a-z0-9.]+")


def without_addresses(value):
    return ADDRESS.sub("", json.dumps(value))


def test_a_bundle_gives_the_findings_of_the_live_cluster_and_no_secret(rig, tmp_path):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider("0.6.7")
    lease, other = rig.add_lease("vllm", gpu=1), rig.add_lease(owner=OTHER_OWNER)
    product = rig.start_product()
    for codes in ([1], [1, 137]):  # only our history still has the first
        crash(rig, lease, codes[-1])
        wait_until_stored(rig, lease, codes)
    crash(rig, other)
    agent = cluster.start_agent(rig)
    agent.write_kernel_log(machine.xid(79, cluster.LOST, "GPU has fallen off the bus."))
    product.wait_for_finding("gpu-fault")
    product.stop()
    eventually(lambda: provider.available("gpu"), equals=7)
    provider.operator.settle()
    provider.order(gpu=2).close()
    eventually(lambda: provider.available("gpu"), equals=5)
    path = tmp_path / "bundle.json"
    rig.audit.mark()

    saved = product.command("bundle", str(path))

    live = json.loads(product.command("check", "--json").stdout)
    replayed = json.loads(
        akash_ext("check", "--json", "--config", product.config_file, path).stdout
    )
    assert (saved.returncode, saved.stdout, rig.audit.writes(resource="configmaps")) == (0, "", [])
    found = {finding["code"] for finding in live["findings"]}
    assert found >= {"gpu-fault", "service-exited", "ghost-capacity"}
    for key in ("findings", "sources", "orders", "bidding"):
        assert without_addresses(replayed[key]) == without_addresses(live[key])
    text = path.read_text()
    assert json.loads(text)["findings"] == replayed["findings"]
    assert json.loads(text)["versions"]["provider"] == "rig.invalid/provider:1"
    assert [s for s in (objects.CANARY, objects.OWNER, OTHER_OWNER, '"env"') if s in text] == []
    owners = {
        each["lease"]["dseq"]: each["lease"]["owner"] for each in json.loads(text)["namespaces"]
    }
    assert owners[lease.dseq] != owners[other.dseq]
    assert {order["id"].split("/")[0] for order in replayed["orders"]} == {owners[lease.dseq]}


def test_a_file_that_cannot_be_written_is_named(rig, tmp_path):
    result = rig.command("bundle", str(tmp_path / "no" / "bundle.json"))
    assert result.returncode == 2
    assert result.stderr.endswith("bundle.json: cannot write it: No such file or directory\n")


def test_without_a_cluster_the_last_bundle_is_kept(save):
    path = save("the last bundle")
    result = akash_ext("bundle", path)
    assert (result.returncode, path.read_text()) == (3, "the last bundle")
    assert "cannot read the cluster" in result.stderr


@pytest.mark.parametrize(
    ("changes", "beside", "cause"),
    [
        ({"format": 2}, "", "newer akash-ext"),
        ({"pods": [{}]}, "", "not a valid bundle"),
        ({"stored": {"history": {"a": 7}}}, "", "its stored history"),
        ({}, "    Restart Count:  3", "without other input"),
    ],
)
def test_a_bundle_that_cannot_be_replayed_is_refused(changes, beside, cause):
    bundle = {
        "kind": "AkashExtBundle",
        "format": 1,
        "made_at": "2025-01-15T12:00:00Z",
        "cluster": {},
    }
    result = akash_ext("check", "-", stdin=f"{json.dumps(bundle | changes)}\n{beside}")
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
