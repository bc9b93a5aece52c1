"""Quantities, nodes, and the provider's two documents."""

import json
from decimal import ROUND_UP, Decimal, localcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as reference

from akash_ext import Host, InputError, Resources, load_config
from akash_ext.sources.decoding import parse_quantity, parse_resources
from akash_ext.sources.kubernetes.nodes import decode_node
from akash_ext.sources.provider.status import decode_inventory, decode_status
from akash_ext.web.admin import corrected

SAMPLES = Path(__file__).with_name("status")
BAD_NODES = {
    name: expected["bad_nodes"]
    for name, expected in json.loads((SAMPLES / "expected.json").read_text()).items()
}
SUFFIXES = ["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E2", "e-3", "e+6"]
unhurried = settings(deadline=None, database=None)


@unhurried
@given(
    st.from_regex(r"[+-]?([0-9]{1,9}(\.[0-9]{0,3})?|\.[0-9]{1,3})", fullmatch=True),
    st.sampled_from(SUFFIXES),
    st.sampled_from([1, 1000]),
)
def test_quantities_agree_with_the_kubernetes_client(number, suffix, scale):
    with localcontext(prec=80):
        exact = reference(number + suffix) * scale
        assert parse_quantity(number + suffix, scale) == exact.quantize(Decimal(1), ROUND_UP)


@unhurried
@given(st.integers(0, 2**63))
def test_spellings_of_one_amount_are_equal(n):
    assert parse_quantity(n) == parse_quantity(f"{n}m", 1000) == parse_quantity(f"{n}000m") == n
    assert parse_quantity(f"{n}Mi") == parse_quantity(f"{n * 1024}Ki") == -parse_quantity(f"-{n}Mi")


@unhurried
@given(st.text() | st.text("0123456789.+-eEKim ") | st.floats())
def test_anything_else_is_an_amount_or_an_input_error(text):
    try:
        assert isinstance(parse_quantity(text), int)
    except InputError as error:
        assert "is not a Kubernetes quantity" in str(error)


@pytest.mark.parametrize("text", ["", ".", "Gi", "1K", "1ki", "1e", "1e3Gi", "1e9999", "\u0663"])
def test_near_misses_are_refused(text):
    with pytest.raises(InputError):
        parse_quantity(text)


def test_gpus_of_every_vendor_are_one_counter():
    amounts = {"cpu": "1500m", "nvidia.com/gpu": "2", "amd.com/gpu": "1", "pods": "110"}
    assert parse_resources(amounts) == Resources(cpu=1500, gpu=3)


def node_from(**parts):
    return decode_node(json.dumps({"metadata": {"name": "n"}, **parts}).encode())


def test_network_adapters_are_not_taken_for_gpus():
    gpus = {"nvidia.com/gpu.shared": 4, "nvidia.com/mig-1g.10gb": 7, "amd.com/cpx_nps4": 8}
    others = {"nvidia.com/gpu": 1, "nvidia.com/hostdev": 8, "nvidia.com/mlnxnics": 8}
    assert node_from(status={"allocatable": gpus | others}).other_gpus == gpus


def test_a_node_that_has_yet_to_report_is_not_ready_and_has_no_size():
    node = node_from()
    assert (node.ready, node.allocatable, node.capacity) == (False, None, None)


def test_only_taints_that_keep_pods_away_are_kept():
    effects = {"a": "NoSchedule", "b": "PreferNoSchedule", "c": "NoExecute"}
    effects["node.kubernetes.io/unschedulable"] = "NoSchedule"
    taints = [{"key": key, "effect": effect} for key, effect in effects.items()]
    assert node_from(spec={"taints": taints}).taints == ("a", "c")


def test_the_inventory_of_an_old_operator_has_no_capacity_and_null_info():
    resources = {
        "cpu": {"quantity": {"allocatable": "16", "allocated": "1500m"}},
        "gpu": {"quantity": {"allocatable": "1", "allocated": "2"}, "info": None},
        "ephemeral_storage": {"allocatable": "12k", "allocated": "0"},
    }
    pool = {"quantity": {"allocatable": "1Gi", "allocated": "2Gi"}, "info": {"class": "beta3"}}
    document = {"nodes": [{"name": "n1", "resources": resources}], "storage": [pool]}
    inventory = decode_inventory(json.dumps(document).encode())
    (node,) = inventory.nodes
    assert node.allocatable == Resources(cpu=16_000, gpu=1, storage=12_000)
    assert (node.allocated, node.gpu_models) == (Resources(cpu=1500, gpu=2), ())
    assert inventory.storage["beta3"].allocated == 2**31


def status_with(node):
    return b'{"cluster":{"inventory":{"available":{"nodes":[%s]}}}}' % node


def test_a_float_keeps_the_digits_that_were_printed():
    (node,) = decode_status(status_with(b'{"cpu":1.8446744073709505e+19}')).nodes
    assert node.available.cpu == 18446744073709505000


@pytest.mark.parametrize(
    "document",
    [b"", b"<html>", b"{}", *map(status_with, [b'{"gpu":"8"}', b'{"cpu":-1e300}', b"null"])],
)
def test_a_document_that_is_no_status_is_an_input_error(document):
    with pytest.raises(InputError, match="not a valid provider /status"):
        decode_status(document)


def impossible_nodes(path):
    findings = Host(load_config()).check([path]).findings
    return sorted({f.node for f in findings if f.code == "count-impossible"})


@pytest.mark.parametrize("name", BAD_NODES)
def test_a_saved_status_is_evaluated_alone_and_is_healthy_once_corrected(name, tmp_path):
    document = (SAMPLES / name).read_bytes()
    (tmp_path / name).write_bytes(corrected(document))
    assert impossible_nodes(SAMPLES / name) == BAD_NODES[name]
    assert impossible_nodes(tmp_path / name) == []
    assert (corrected(document) == document) == (not BAD_NODES[name] and "negative" not in name)


def test_correcting_changes_nothing_but_the_impossible_figures():
    def document(gpu, cpu, size):
        node = {"allocatable": {"gpu": 0, "cpu": 8}, "available": {"gpu": gpu, "cpu": cpu}}
        available = {"nodes": [node, {"gpu": gpu}], "storage": [{"class": "beta3", "size": size}]}
        return {"cluster": {"inventory": {"available": available}}, "new": [2**60 + 1]}

    assert json.loads(corrected(json.dumps(document(2**64 - 1, 9, -1)).encode())) == document(
        0, 8, 0
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("empty-nodes-missing.json", "left out every node"), ("empty-not-ready.json", "no snapshot")],
)
def test_a_saved_status_without_nodes_is_a_warning(name, cause):
    report = Host(load_config()).check([SAMPLES / name])
    (finding,) = report.findings
    assert (finding.code, finding.actions, report.exit_status) == ("nothing-offered", [], 1)
    assert cause in finding.message
