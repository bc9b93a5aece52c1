"""How soon an open page stops saying "All is well", and what it costs.

Chromium shows the page of a product with default settings, on the real control plane. Each fault
begins at another point of the page's refresh. Requests are counted in the API server's audit log.
The cost of drawing is the CPU time of one request with 1,000 leases, a tenth of them troubled.
"""

import contextlib
import time
from functools import partial

from playwright.sync_api import expect
from structlog.testing import capture_logs

from akash_ext import Finding
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.testing import make_lease_id, make_node
from benchmarks.figures import Figure
from tests.rig import ControlPlane, Rig
from tests.rig.freezing import frozen
from tests.web.desk import Desk
from tests.web.looking import chromium

_WELL, _PATIENCE_MS = "All is well", 120_000


def run(quick: bool) -> list[Figure]:
    rounds, seconds = (1, 6) if quick else (5, 60)
    figures = []
    with ControlPlane() as plane, Rig(plane) as rig, chromium() as browser:
        rig.add_node("node1", gpus=8)
        rig.start_provider()
        for gap in ("no-agent", "no-alerts"):
            rig.command("dismiss", gap).check_returncode()
        for role, flags in (("leader", []), ("dry run", ["--dry-run"])):
            product, page = rig.start_product(None, "run", *flags), browser.new_page()
            page.goto(product.url)
            rig.audit.mark()
            page.wait_for_timeout(1000 * seconds)
            asked = len(rig.audit.requests(verb="list", resource="namespaces")) * 60 / seconds
            figures.append(Figure(f"{role}: requests for an open page", asked, "a minute", 15))
            faults = {"frozen API server": partial(frozen, plane)}
            if flags:
                faults["frozen akash-ext"] = partial(_frozen_product, product)
            for name, fault in faults.items():
                slowest = max(_seconds_to_doubt(page, fault, 1.3 * n) for n in range(rounds))
                figures.append(Figure(f"{role}: {name} to doubt, slowest", slowest, "s", 10))
            page.close()
            product.stop()
    return [*figures, Figure("drawing the page", _cpu_ms_to_draw(), "ms of CPU")]


def _seconds_to_doubt(page, fault, delay):
    expect(page.locator("h1")).to_have_text(_WELL, timeout=_PATIENCE_MS)
    page.wait_for_timeout(1000 * delay)
    with fault():
        began = time.monotonic()
        while page.locator("h1").inner_text() == _WELL:
            assert time.monotonic() - began < _PATIENCE_MS / 1000, "it was never doubted"
            page.wait_for_timeout(100)
        return time.monotonic() - began


@contextlib.contextmanager
def _frozen_product(product):
    product.freeze()
    yield
    product.thaw()


def _cpu_ms_to_draw(times=20):
    with capture_logs(), Desk() as desk:
        for n in range(20):
            desk.world.put_node(make_node(f"node{n}"))
        for n in range(1000):
            lease = make_lease_id(dseq=n)
            desk.world.put_lease(Namespace(name=f"lease{n}", lease=lease, terminating=False))
        trouble = partial(Finding, code="crash", severity="warning", message="It has crashed.")
        desk.report(*(trouble(namespace=f"lease{n}") for n in range(100)))
        desk.get("/")
        began = time.process_time()
        for _ in range(times):
            desk.get("/").raise_for_status()
        return 1000 * (time.process_time() - began) / times
