"""The provider's log and the bid screen, on the real control plane beside the stand-in provider."""

import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest

from akash_ext import Config, ProviderStatus
from akash_ext.clock import system_time
from akash_ext.config import KubernetesConfig
from akash_ext.kube.client import Kube
from akash_ext.sources.kubernetes.readers import NamespaceReader, NodeReader, PodReader
from akash_ext.sources.provider.live_log import LiveLog
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World
from akash_ext.threads import spawn
from tests.plugins.reservation_release.test_wrapper import WRAPPER
from tests.rig import consistently, eventually, objects

SPAMMER = "akash1spammer"


@pytest.fixture
def following(rig):
    """The log source and the watches that it rests on, in this process."""
    proxy, config, stop = rig.start_proxy(), Config(), threading.Event()
    kube = Kube(KubernetesConfig(kubeconfig=str(proxy.kubeconfig())))
    world, drops = World(config, system_time, SOURCES), []
    provider = SimpleNamespace(read_soon=lambda: drops.append(1))
    log = LiveLog(config.provider, kube, world, provider)
    readers = [kind(kube, config, world) for kind in (NamespaceReader, NodeReader, PodReader)]
    for follower in (log, *readers):
        spawn("test", lambda follower=follower: follower.follow(stop))
    yield world, drops, proxy
    stop.set()
    kube.close()


@pytest.mark.parametrize("version", ["0.6.2", "0.16.2"])
def test_the_log_is_followed_over_gaps_and_restarts(rig, following, version, monkeypatch):
    world, drops, proxy = following

    def state():
        return world.sources["provider-log"].state

    def ledger():
        return {order.id: (order.outcome, order.held) for order in world.cluster.orders}

    def requests():
        return len(rig.audit.requests(subresource="log"))

    eventually(state, equals="absent")
    consistently(lambda: (state(), requests()), 0.6, equals=("absent", 0))
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider(version)
    first, second, third = (provider.order(gpu=1) for _ in range(3))
    eventually(requests, equals=2)
    first.close()
    eventually(lambda: ledger()[first.id], equals=("closed", False))
    consistently(lambda: (state(), requests(), len(drops)), 0.6, equals=("ok", 2, 1))

    refusal = proxy.refuse(403, "GET", "/log")
    rig.kubelet.logs.end_streams()
    eventually(state, equals="unknown")
    second.lose()
    refusal.release()
    eventually(state, equals="ok")
    assert (ledger()[second.id], ledger()[third.id]) == (("lost", False), ("open", True))
    eventually(requests, equals=4)
    consistently(lambda: len(drops), 0.3, equals=1)

    pod = rig.api.get("pods", objects.PROVIDER_POD, objects.SERVICES_NAMESPACE)
    rig.kubelet.exit_container(pod, 1)
    eventually(lambda: ledger()[third.id], equals=("closed", False))
    fourth = provider.order(gpu=1)
    eventually(lambda: ledger()[fourth.id], equals=("open", True))
    assert ledger()[third.id] == ("closed", False)

    # As if its release had been lost in a rotation.
    monkeypatch.setattr("akash_ext.sources.provider.live_log._SURELY_LISTED", timedelta(0))
    world.update(status=ProviderStatus())
    world.set_source("provider", "ok")
    world.take_changes()
    provider.order(gpu=1)
    eventually(lambda: ledger()[fourth.id], equals=("closed", False))


def test_from_outside_the_cluster_the_log_alone_triggers_a_release(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    settings = {"poll_seconds": 3600, "status_url": None, "inventory_url": None}
    rig.start_product({"provider": settings}, kubeconfig=rig.start_proxy().kubeconfig())
    eventually(lambda: len(rig.audit.requests(subresource="log")), equals=2)

    provider.order(gpu=8).close()

    eventually(lambda: provider.available("gpu"), equals=8)


@pytest.mark.parametrize("follow_log", [True, False])
def test_the_wrapper_screens_orders_and_bids_once_we_are_gone(rig, follow_log):
    rig.add_node("node1", gpus=8)
    script = rig.folder / "price_script.sh"
    script.write_text(WRAPPER.read_text() + "#!/bin/bash\ngrep -q resources && echo 1.5\n")
    script.chmod(0o755)
    provider = rig.start_provider(price_script=script)
    rules = {"reservation-release": {"deny": [SPAMMER], "max_open_bids": 2}}
    product = rig.start_product({"plugins": rules, "provider": {"follow_log": follow_log}})
    provider.script_environment = {"AKASH_EXT_URL": product.url}

    def ask(owner, **options):
        return product.request("POST", "/bid", headers={"X-Akash-Owner": owner}, **options)

    refused = provider.order(SPAMMER, gpu=8)
    assert (refused.state, "deny list" in refused.error) == ("declined", True)
    eventually(lambda: provider.available("gpu"), equals=8)

    bids = [provider.order(cpu=cpu) for cpu in (1, 2)]
    for end in (lambda: bids[0].win(manifest=not follow_log, wait=False), bids[1].close):
        assert "cap of 2" in eventually(lambda: provider.order(cpu=0.1).error)
        end()
        eventually(lambda: provider.order(cpu=0.2).state, equals="open", interval=0.2)

    assert ask("akash1bob", json=refused.price_request()).text == "akash-ext: bid\n"
    for body, status in ((b"", 400), (b"[" * 50_000, 400), (b" " * 70_000, 413)):
        assert ask(SPAMMER, data=body).status_code == status
    assert "X-Akash-Owner" in ask("<b>", json=refused.price_request()).text

    product.kill()
    assert provider.order(SPAMMER, gpu=1).state == "open"
