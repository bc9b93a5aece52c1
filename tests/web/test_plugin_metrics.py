"""The plugins' own metrics."""

import pytest

from akash_ext import Metric, hookimpl
from akash_ext.testing import Replay, make_node
from akash_ext.web.metrics import MAX_SERIES
from tests.host.support import Saying
from tests.rig import Product, eventually

FLOOD = f"""
from akash_ext import Metric, hookimpl

@hookimpl
def cluster_health():
    yield Metric("fan-speed", float("nan"), {{"what": 'a "b"'}})
    yield Metric("fan_speed", 2, {{"what": 'a "b"', "empty": ""}})
    yield Metric("held", 1)
    yield from (Metric("many", n, {{"n": str(n)}}) for n in range({MAX_SERIES + 9}))
"""


def test_they_are_served_within_a_cap_and_never_as_one_of_ours(tmp_path):
    product = Product(tmp_path, {"plugins": {"node": {"file": "flood.py"}}})
    (tmp_path / "flood.py").write_text(FLOOD)
    try:
        product.start()
        eventually(lambda: "akash_ext_node_many" in product.get("/metrics").text)
        lines = product.get("/metrics").text.splitlines()
    finally:
        product.kill()
    assert [line for line in lines if line.startswith("akash_ext_node_")][:2] == [
        'akash_ext_node_fan_speed{what="a \\"b\\""} NaN',
        'akash_ext_node_many{n="0"} 0.0',
    ]
    assert sum(line.startswith("akash_ext_node_") for line in lines) == MAX_SERIES
    assert 'akash_ext_plugin_series_dropped{plugin="node"} 12.0' in lines


def test_a_nodes_metric_names_the_node_and_goes_with_it():
    class Cards:
        @hookimpl
        def gpu_health(self, node):
            return Metric("cards", node.expected_gpus)

    replay = Replay({"cards": Cards()})
    replay.put(first := make_node("node1"), make_node("node2", gpus=2))
    replay.remove(first)
    assert replay.metrics() == [Metric("cards", 2, {"node": "node2"})]


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (Metric("a b", 1), "no name like 'a b'"),
        (Metric("a", 1, {"__name__": "b"}), "no name like '__name__'"),
        (Metric("a", "1"), "not a number"),
        (Metric("a", 1, {"gpu": 0}), "labels"),
    ],
)
def test_one_that_prometheus_would_refuse_fails_its_plugin(metric, cause):
    with pytest.raises(RuntimeError, match=cause):
        Replay({"bad": Saying(metric)})
