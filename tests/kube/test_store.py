"""The store's shards, on the real API server."""

from contextlib import closing

import pytest

from akash_ext import Unavailable
from akash_ext.config import KubernetesConfig
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps, Document
from akash_ext.kube.store import SHARD_BYTES, Store
from tests.rig import eventually

RECORDS = {f"key{number}": f"{number:04}" * 250 for number in range(60)}


@pytest.fixture
def configmaps(rig):
    with closing(Kube(KubernetesConfig(kubeconfig=str(rig.control_plane.kubeconfig())))) as kube:
        yield ConfigMaps(kube, "akash-ext")


def opened(configmaps, may_write=lambda: True):
    store = Store({"test": str}, configmaps, may_write)
    store.load()
    return store


def shards(rig):
    found = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state")
    return [Document(each).content(dict) for each in found]


def test_records_that_grow_move_apart_and_a_change_writes_one_small_shard(rig, configmaps):
    store = opened(configmaps)
    for records in (dict.fromkeys(RECORDS, "small"), RECORDS):
        for key, record in records.items():
            store.put("test", key, record)
        store.flush()
    assert max(sum(map(len, shard.values())) for shard in shards(rig)) <= SHARD_BYTES

    rig.audit.mark()
    store.put("test", "key7", "changed")
    store.flush()

    assert len(eventually(rig.audit.writes)) == 1
    assert opened(configmaps).read("test") == RECORDS | {"key7": "changed"}


def test_shards_that_are_empty_are_used_again(rig, configmaps):
    store, counts = opened(configmaps), set()
    for round in range(3):
        for keep in (True, False):
            for key, record in RECORDS.items():
                store.put("test", f"{key}-{round}", record if keep else None)
            store.flush()
        counts.add(len(shards(rig)))
    assert len(counts) == 1


@pytest.mark.parametrize("writes", [0, 1, 5, 10])
def test_a_crash_while_a_format_1_shard_is_split_loses_nothing(rig, configmaps, writes):
    old = {f"test/{key}": record for key, record in RECORDS.items()}
    configmaps.write("akash-ext-state-03", "state", old, None, pack=True, format=1)
    left = iter(range(writes, -100, -1))
    store = opened(configmaps, lambda: next(left) > 0)
    store.put("test", "key59", "newer")
    with pytest.raises(Unavailable):
        store.flush()

    expected = RECORDS | ({"key59": "newer"} if writes else {})
    store = opened(configmaps)
    assert store.read("test") == expected
    store.flush()
    assert opened(configmaps).read("test") == expected
    assert sum(map(len, shards(rig))) == len(RECORDS)
