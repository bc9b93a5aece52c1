"""Time from a dropped reservation to the capacity being back in `/status`.

A real control plane, the stand-in provider and `akash-ext run` with its defaults. An order takes
all 8 GPUs and is closed 0.6 to 1.1 s later. Without the log that is just after a read of `/status`,
which is the worst case. The provider's own figure is then read every 2 ms. The samples include the
first, for which the pod is yet to be made, and on v0.6.2 the one that finds out that annotating
does nothing.
Without akash-ext nothing on this quiet cluster makes the operator push, so that figure is the
number of drops that came back within 35 s; a real cluster's other pods would end the wait in time.
"""

import random
import time

from benchmarks.figures import Figure, percentile
from tests.rig import ControlPlane, Rig

CASES = (
    ("without the log", "0.16.2", False, 31),
    ("with the log", "0.16.2", True, 0.3),
    ("v0.6.2, with the log", "0.6.2", True, None),
)
PATIENCE_SECONDS = 35


def run(quick: bool) -> list[Figure]:
    figures = []
    with ControlPlane() as plane:
        with Rig(plane) as rig:
            back = [_release_seconds(_provider(rig, "0.16.2")) < PATIENCE_SECONDS]
        figures.append(Figure("release without akash-ext: back within 35 s", sum(back), "of 1"))
        for name, version, follow_log, target in CASES:
            with Rig(plane) as rig:
                provider = _provider(rig, version)
                rig.start_product({"provider": {"follow_log": follow_log}})
                drops = (25 if follow_log else 5) // (5 if quick else 1)
                samples = [_release_seconds(provider) for _ in range(drops)]
            figures += [
                Figure(f"release, {name}: median", percentile(samples, 0.5), "s"),
                Figure(f"release, {name}: p95", percentile(samples, 0.95), "s", at_most=target),
                Figure(f"release, {name}: longest", max(samples), "s"),
            ]
    return figures


def _provider(rig, version):
    rig.add_node("node1", gpus=8)
    return rig.start_provider(version)


def _release_seconds(provider) -> float:
    order = provider.order(gpu=8)
    assert order.state == "open", "the last drop never came back"
    time.sleep(random.uniform(0.6, 1.1))
    began = time.perf_counter()
    order.close()
    while provider.available("gpu") < 8 and time.perf_counter() - began < PATIENCE_SECONDS:
        time.sleep(0.002)
    return time.perf_counter() - began
