import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from akash_ext import (
    AgentReport,
    Finding,
    GpuCard,
    GpuEvent,
    Hold,
    OfferedNode,
    ProviderStatus,
    RestartInventory,
)
from akash_ext.kube.control import Control, Pause
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.testing import START, make_exit, make_lease_id, make_node, make_pod

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e\x1b" + "W" * 200
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
def visit(browser, desk):
    """Opens the page. Any error, dialog, breach of the CSP or outside request fails the test."""
    trouble, pages = [], []

    def visit(width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda said: "net::ERR" in said.text or trouble.append(said.text))
        page.on("request", lambda sent: sent.url == f"{desk.url}/" or trouble.append(sent.url))
        page.goto(desk.url, timeout=PATIENCE_MS)
        return page

    yield visit
    for page in pages:
        page.close()
    assert trouble == []


def add_lease(desk, namespace, **fields):
    lease = make_lease_id(**fields)
    desk.world.put_lease(Namespace(name=namespace, lease=lease, terminating=False))


def offer(desk, node, **available):
    offered = replace(node.allocatable, **available)
    entry = OfferedNode(name=node.name, allocatable=node.allocatable, available=offered)
    desk.world.update(status=ProviderStatus(nodes=(entry,)))


def test_it_draws_what_kubernetes_has_against_what_is_offered(desk, visit):
    node = make_node()
    desk.world.put_node(node)
    desk.world.put_pod(make_pod(gpus=2))
    offer(desk, node, gpu=2, cpu=2**64 - 500)
    desk.report()
    page = visit()

    gpu, cpu = page.locator(".resource").all()[:2]
    assert gpu.locator(".figure").all_inner_texts() == ["6 of 8", "2 of 8"]
    shares = "bars => bars.map(bar => bar.firstChild.getBBox().width / bar.clientWidth)"
    assert gpu.locator("svg").evaluate_all(shares) == pytest.approx([0.75, 0.25], abs=0.01)
    assert cpu.locator(".figure.wrong").all_inner_texts() == ["-0.5 of 64"]


def test_it_refreshes_itself_and_says_when_it_cannot(desk, visit):
    fault = Finding(code="lost", severity="critical", message="It is gone.", advice="Reboot it.")
    desk.report(fault)
    page = visit()
    expect(page.locator(".finding")).to_contain_text("Next: Reboot it.")
    page.get_by_text("Evidence").click()

    desk.report(fault, replace(fault, code="also", severity="warning"))
    expect(page.locator("h1")).to_have_text("1 critical, 1 warning")
    assert page.title() == "(2) akash-ext"
    assert page.locator("details[open]").count() == 1
    expect(page.locator("#stale")).to_be_hidden()

    desk.listener.close()
    page.context.set_offline(True)
    expect(page.locator("#stale")).to_be_visible()


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_hostile_names_stay_text_and_fit_a_phone(desk, visit, scheme, is_dark):
    hold = Hold(kind="cordon", reason=HOSTILE, since=START)
    node = make_node(HOSTILE, hold=hold, unschedulable=True)
    pod = make_pod(HOSTILE, namespace=HOSTILE, node=HOSTILE)
    cards, events = (GpuCard(pci=HOSTILE),), (GpuEvent(kind="xid", code=79, pci=HOSTILE),)
    desk.world.put_node(node)
    desk.world.put_report(HOSTILE, AgentReport(cards=cards, events=events, problems=(HOSTILE,)))
    add_lease(desk, HOSTILE, owner=HOSTILE)
    desk.world.put_pod(replace(pod, exits=(make_exit(pod, START, reason=HOSTILE),)))
    desk.world.set_source("inventory", "unknown", HOSTILE)
    desk.world.set_control(Control(paused=Pause(since=START, reason=HOSTILE)))
    texts = dict.fromkeys(("message", "advice", "node", "key"), HOSTILE)
    finding = Finding(code="odd", severity="warning", details={HOSTILE: [HOSTILE]}, **texts)
    desk.report(
        replace(finding, remedies=(RestartInventory(),)), replace(finding, namespace=HOSTILE)
    )
    page = visit(360, color_scheme=scheme)
    page.get_by_text("Evidence").click()

    for part in ("#findings", "#nodes", ".gpus", "#leases", "#sources", "main > .notice >> nth=0"):
        expect(page.locator(part)).to_contain_text("<script>alert(2)</script>{{7*7}}")
    expect(page.locator("#held")).to_contain_text("would restart the inventory operator")
    assert page.locator("main img, main script").count() == 0
    assert not re.search("[\u202e\x1b]", page.content())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", background)[0]) < 128) == is_dark


def test_it_never_says_that_all_is_well_while_a_source_is_unknown(desk):
    assert "All is well" in desk.get("/").text

    desk.world.set_source("provider", "unknown", "no answer")

    assert "All is well" not in desk.get("/").text


def test_it_is_read_only_and_allows_nothing_from_outside(desk):
    policy = desk.get("/").headers["Content-Security-Policy"]

    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert not re.search("<(form|button|input)", desk.get("/").text)


def test_ten_thousand_troubled_leases_make_a_small_page(desk):
    trouble = Finding(code="crash", severity="warning", message="m" * 200)
    for number in range(10_000):
        add_lease(desk, f"lease{number}", dseq=number)
    for number in range(300):
        desk.world.put_node(make_node(f"node{number}"))
    desk.report(
        *(replace(trouble, namespace=f"lease{number}") for number in range(1, 9_999)),
        replace(trouble, namespace="lease9999", severity="critical"),
        replace(trouble, node="node299"),
    )

    html = desk.get("/").text
    assert len(html) < 200_000
    assert "And 9969 more" in html
    assert re.search(r"Lease (\d+)", html)[1] == "9999"
    assert re.search(r"<span>(node\d+)", html)[1] == "node299"
