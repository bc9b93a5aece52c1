"""The runs of `real_provider.py`. Each is a confined process that prints its result as JSON.

The cluster is one node with 8 GPUs. The provider's heap is what Go found alive at its latest
collection, worked out from the collector's goal in the provider's own metrics.
"""

import contextlib
import json
import re
import statistics
import sys
import threading
import time

from akash_ext.actions.delete_dead_pods import mark_for_recount, unmark_for_recount
from akash_ext.config import KubernetesConfig, ProviderConfig
from akash_ext.kube.client import Kube
from akash_ext.sources.provider.http import ProviderHttp, inventory_endpoint, status_endpoint
from benchmarks.usage import cpu_seconds, resident_mb
from tests.real.provider import INVENTORY_URL, METRICS_URL, STATUS_URL, RealProvider, real_rig
from tests.real.releases import releases
from tests.rig import eventually

_DAY = 86400
_STATUS_ANSWERS = 'provider_inventory_requests{action="status",result="success"}'
_SPAM_SECONDS, _SAMPLE_SECONDS = 2, 10


def release(rig, start, drops, follow_log):
    """From the provider's log line that an order has ended, to its 8 GPUs being in `/status`."""
    provider = start(flags=["--bid-timeout=3s"])
    rig.start_product({"provider": {"follow_log": follow_log}})
    samples = []
    for _ in range(drops):
        with _ending_an_order(provider) as ended:
            eventually(lambda: provider.available("gpu"), equals=8, interval=0.005)
            samples.append(time.monotonic() - ended)
    return samples


def no_release(rig, start, seconds):
    """Whether the GPUs come back by themselves. Other pods of a real cluster would end the wait."""
    provider = start(flags=["--bid-timeout=3s"])
    with _ending_an_order(provider):
        time.sleep(seconds)
    return int(provider.available("gpu") == 8)


@contextlib.contextmanager
def _ending_an_order(provider):
    """The tenant closes it. Where the chain keeps that to itself, the bid times out instead."""
    order = provider.tenant.order_with_bid(gpu=8)
    closing = threading.Thread(target=provider.tenant.close, args=[order])
    closing.start()
    yield eventually(
        lambda: provider.logged_at("(order closed|bid timeout)", order), interval=0.005
    )
    closing.join()


def leaks(rig, start, reads):
    """Bytes kept for each request of our own client. The provider's collector runs often."""
    provider = start(env={"GOGC": "2"})
    config = ProviderConfig(status_url=STATUS_URL, inventory_url=INVENTORY_URL)
    kube = Kube(KubernetesConfig(kubeconfig=str(rig.control_plane.kubeconfig())))
    http = ProviderHttp(config, kube)

    def operators_memory():
        return resident_mb(provider.operator.process.pid) * 1e6

    def recount():
        mark_for_recount(kube, "node1")
        time.sleep(0.1)
        unmark_for_recount(kube, "node1")
        time.sleep(0.1)

    def kept(do, times, size):
        for _ in range(times // 2):
            do()
        before = size()
        for _ in range(times):
            do()
        return (size() - before) / times

    status, inventory = status_endpoint(config), inventory_endpoint(config)
    found = {
        "a /status read, heap": kept(lambda: http.fetch(status), reads, lambda: _heap(provider, 2)),
        "a /v1/inventory read, resident": kept(
            lambda: http.fetch(inventory), reads, operators_memory
        ),
    }
    rig.add_lease(count=30, cpu="100m")
    found["a recount of 30 pods, resident"] = kept(recount, reads // 100, operators_memory)
    return found


def growth(rig, start, seconds, spam, program):
    """Slopes through a sample every 10 s, after a warm-up of a sixth of the time.

    Spam is an order for all the GPUs every 2 s, which the price script refuses.
    """
    provider = start()
    provider.refuse(provider.spammer)
    if program:
        product = rig.product()
        product.executable = program
        product.start("run").wait_ready()
    stop, orders = threading.Event(), []

    def send_spam():
        while not stop.wait(-time.monotonic() % _SPAM_SECONDS):
            orders.append(provider.spammer.order(gpu=8))

    spammer = threading.Thread(target=send_spam if spam else stop.wait)
    spammer.start()
    time.sleep(seconds / 6)
    pid, began, samples = provider.container.process.pid, time.monotonic(), []
    cpu, sent, answered = cpu_seconds(pid), len(orders), _metric(provider, _STATUS_ANSWERS)
    while (elapsed := time.monotonic() - began) < seconds:
        samples.append((elapsed, _heap(provider) / 1e6, resident_mb(pid)))
        time.sleep(_SAMPLE_SECONDS)
    assert spammer.is_alive() and (not program or product.is_running())
    result = {
        "CPU": (100 * (cpu_seconds(pid) - cpu) / elapsed, "% of a core"),
        "orders": (len(orders) - sent, ""),
    }
    # Under spam the count also has the provider's requests to itself, one for each snapshot.
    if not spam:
        result["reads of /status"] = (_metric(provider, _STATUS_ANSWERS) - answered, "")
    stop.set()
    spammer.join()
    times, *sizes = zip(*samples, strict=True)
    for name, each in zip(("heap", "resident"), sizes, strict=True):
        result[name] = (statistics.linear_regression(times, each).slope * _DAY, "MB a day")
    return result


def _heap(provider, gogc=100):
    return _metric(provider, "go_memstats_next_gc_bytes") / (1 + gogc / 100)


def _metric(provider, name):
    metrics = provider.get(METRICS_URL).data.decode()
    return float(re.search(rf"^{re.escape(name)} (\S+)", metrics, re.M)[1])


def main(name, version, options):
    (found,) = (each for each in releases() if each.version == version)
    run = {each.__name__: each for each in (release, no_release, leaks, growth)}[name]
    with real_rig() as rig:
        rig.add_node("node1", gpus=8)

        def start(**settings):
            return rig.enter(RealProvider(rig, found, **settings)).wait_ready()

        print(json.dumps(run(rig, start, **json.loads(options))))


if __name__ == "__main__":
    main(*sys.argv[1:])
