import re
import threading
from datetime import timedelta

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from akash_ext import (
    AgentReport,
    Cluster,
    Cordon,
    Finding,
    GpuCard,
    GpuEvent,
    Hold,
    OfferedNode,
    ProviderStatus,
    RestartInventory,
)
from akash_ext.alerts.availability import Gpus
from akash_ext.kube.control import Control, Maintenance, Pause
from akash_ext.reporting.cards import CardFault
from akash_ext.reporting.hours import start_of_hour
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.testing import START, make_exit, make_lease_id, make_node, make_pod
from akash_ext.threads import spawn
from akash_ext.web.page.cards import node_cards
from tests.web.desk import metric
from tests.web.looking import green

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e\x1b" + "W" * 200


@pytest.fixture
def desk(desk):
    """It turns as an idle loop does, or the page would take it for stalled."""
    over = threading.Event()

    def idle():
        while not over.wait(1):
            desk.turn()

    thread = spawn("idle", idle)
    yield desk
    over.set()
    thread.join()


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
    page = visit(desk.url)

    gpu, cpu = page.locator(".resource").all()[:2]
    assert gpu.locator(".figure").all_inner_texts() == ["6 free of 8", "2 free of 8"]
    shares = "bars => bars.map(bar => bar.firstChild.getBBox().width / bar.clientWidth)"
    assert gpu.locator("svg").evaluate_all(shares) == pytest.approx([0.75, 0.25], abs=0.01)
    assert cpu.locator(".figure.wrong").all_inner_texts() == ["miscounted"]
    expect(page.locator(".why")).to_have_text("The provider counts 64.5 in use, of only 64.")


def test_it_refreshes_itself_and_says_when_it_cannot(desk, visit):
    fault = Finding(code="lost", severity="critical", message="It is gone.", advice="Reboot it.")
    desk.report(fault)
    page = visit(desk.url)
    expect(page.locator(".incident")).to_contain_text("Next: Reboot it.")
    page.get_by_text("Evidence").click()

    desk.report(fault, replace(fault, code="also", severity="warning"))
    expect(page.locator("h1")).to_have_text("It is gone, and 1 more problem")
    assert page.title() == "It is gone, and 1 more problem · akash-ext"
    assert page.locator("details[open]").count() == 1
    expect(page.locator("#stale")).to_be_hidden()

    desk.listener.close()
    page.context.set_offline(True)
    expect(page.locator("#stale")).to_contain_text(re.compile(r"No answer for [1-9]\d* s"))
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#ages")).to_be_empty()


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
    page = visit(desk.url, 360, color_scheme=scheme)
    page.get_by_text("Evidence").first.click()

    for part in ("#incidents", "#nodes", ".gpus", "#leases", "#sources", "#notices"):
        expect(page.locator(part)).to_contain_text("<script>alert(2)</script>{{7*7}}")
    expect(page.locator("#held")).to_contain_text("Restart is blocked")
    assert page.locator("main img, main script").count() == 0
    assert not re.search("[\u202e\x1b]", page.content())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", background)[0]) < 128) == is_dark
    heights = "all => all.map(each => each.offsetHeight)"
    assert min(page.locator("nav :is(a, input, button), summary").evaluate_all(heights)) >= 44

    page.locator(".lease a").click()
    for part in (".card", ".exits"):
        expect(page.locator(part)).to_contain_text("<script>alert(2)</script>{{7*7}}")
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.locator("input").fill(HOSTILE)
    page.get_by_text("Find lease").click()
    expect(page.locator("h1")).to_contain_text("No lease \"'><img src=x")
    assert page.locator("main img, main script").count() == 0


def test_a_refresh_leaves_the_reader_where_they_were(desk, visit):
    faults = [
        Finding(code=f"fault{n:02}", severity="warning", message=f"Number {n} is wrong.")
        for n in range(30)
    ]
    desk.report(*faults)
    page = visit(desk.url, 390)
    page.locator("input").fill("123")
    read = page.locator(".what", has_text="Number 20 is wrong.")
    read.evaluate("it => it.scrollIntoView()")
    read.dblclick(position={"x": 10, "y": 10})
    before = read.bounding_box()["y"]

    desk.report(*faults[10:], replace(faults[0], severity="critical"))

    expect(page.locator("h1")).to_have_text("Number 0 is wrong, and 20 more problems")
    assert page.locator(".incident h3 span:nth-child(2)").all_inner_texts() == [
        each.message[:-1] for each in (faults[0], *faults[10:])
    ]
    assert read.bounding_box()["y"] == pytest.approx(before, abs=1)
    assert page.evaluate("getSelection().toString()") == "Number"
    assert page.locator("input").input_value() == "123"


def test_evidence_has_units_and_commands_are_set_as_code(desk, visit):
    add_lease(desk, "namespace", dseq=42)
    lease = desk.world.lease("namespace").id
    details = {
        "holds": {"cpu": 1500, "memory": 108 * 2**30},
        "resource": "storage",
        "difference": -(2**40),
        "gpus_unsellable": True,
        "leases": [str(lease)],
        "pod": None,
    }
    advice = "Run `kubectl get <nodes>` and not `this"
    desk.report(Finding(code="odd", severity="info", message="m", advice=advice, details=details))
    page = visit(desk.url)

    shown = zip(*(page.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True)
    assert list(shown)[:-1] == [
        ("holds", "cpu 1.5, memory 108Gi"),
        ("resource", "storage"),
        ("difference", "-1Ti"),
        ("gpus unsellable", "yes"),
        ("leases", lease.brief),
    ]
    expect(page.locator(".next")).to_have_text("Next: Run kubectl get <nodes> and not `this")
    expect(page.locator(".next code")).to_have_text("kubectl get <nodes>")


def test_a_fault_with_forty_findings_is_one_short_card(desk, visit):
    desk.world.put_node(make_node())
    fault = Finding(
        code="lost", severity="critical", node="node1", message="It is gone.", advice="Reboot."
    )
    fault = replace(fault, requests=(Cordon(reason="lost"),))
    hit = Finding(code="hit", severity="warning", node="node1", message="m", advice="Just wait.")
    dead = replace(hit, code="dead", advice="", remedies=(RestartInventory(),))
    for number in range(38):
        add_lease(desk, f"lease{number}", dseq=number)
    desk.report(fault, dead, *(replace(hit, namespace=f"lease{number}") for number in range(38)))
    page = visit(desk.url)

    expect(page.locator("h1")).to_have_text("It is gone (node1)")
    expect(page.locator(".incident > p").first).to_have_text("It is gone.")
    expect(page.locator(".incident .done")).to_contain_text("NOT cordoned: run kubectl cordon")
    assert page.locator(".incident").bounding_box()["height"] < 300
    page.get_by_text("39 more findings with this cause").click()
    expect(page.get_by_text("Just wait.")).to_have_count(1)
    expect(page.locator(".lease")).to_have_count(38)
    expect(page.locator("#held li")).to_contain_text(["NOT cordoned", "Restart is blocked"])

    desk.report(fault)
    expect(page.locator("#held li")).to_have_count(1)
    desk.report()
    expect(page.locator("#held li")).to_have_text("Nothing.")


def test_the_chart_draws_each_hour_as_far_as_it_was_seen(desk, visit):
    hour = start_of_hour(desk.world.clock())
    with desk.turning:
        hours, cluster = desk.loop.reporting.hours, desk.world.cluster
        for minutes, gpus in (
            (-300, Gpus(leased=2, for_rent=6)),
            (-240, Gpus(leased=2, unavailable={"lost": 6})),
            (-210, None),
        ):
            hours.note(gpus, cluster, hour + timedelta(minutes=minutes))
    page = visit(desk.url)

    boxes = "all => all.map(it => it.getBBox()).map(box => [box.y, box.height, box.width])"
    drawn = {
        kind: page.locator(f"figure .{kind}").evaluate_all(boxes)
        for kind in ("leased", "for-rent", "unavailable")
    }
    whole, half = pytest.approx(0.9), pytest.approx(0.45)
    assert drawn == {
        "leased": [[-2, 2, whole], [-2, 2, half]],
        "for-rent": [[-8, 6, whole]],
        "unavailable": [[-8, 6, half]],
    }
    expect(page.locator("#orders")).to_contain_text("0 seen")


@pytest.mark.parametrize(
    ("node", "pci", "uuid", "marked"),
    [
        ("node1", "a1", "GPU-1", True),
        ("node1", "a1", None, True),
        ("node2", "b2", "GPU-1", True),
        ("node1", "a1", "GPU-new", False),
        ("node2", "a1", None, False),
    ],
)
def test_a_card_takes_its_faults_along_and_its_replacement_has_none(node, pci, uuid, marked):
    fault = CardFault(at=START, node="node1", pci="a1", uuid="GPU-1", message="m")
    report = AgentReport(cards=(GpuCard(pci=pci, uuid=uuid),))

    (card,) = node_cards(Cluster(nodes={node: make_node(node, agent=report)}), {}, [], [[fault]])

    assert [state for _, _, state in card.gpus] == ["failed before" if marked else "present"]


def test_pods_that_hold_more_than_the_node_has_are_explained(desk):
    desk.world.put_node(make_node(gpus=0))
    desk.world.put_pod(make_pod(gpus=8))
    desk.report()

    assert "Pods hold 8, but Kubernetes has 0." in desk.get("/").text


def test_a_node_under_maintenance_or_down_is_never_all_well(desk, visit):
    desk.world.put_node(make_node(ready=False))
    desk.report()
    page = visit(desk.url)
    expect(page.locator("h1")).to_have_text("8 GPUs are unavailable: the node is not Ready")

    assert metric(desk, "node_maintenance", node="node1") == [0]

    until = desk.world.clock() + timedelta(hours=2)
    desk.world.set_control(Control(maintenance={"node1": Maintenance(since=START, until=until)}))
    expect(page.locator("h1")).to_contain_text("1 node under maintenance. 8 GPUs")
    expect(page.locator(".node")).to_contain_text(f"maintenance until {until:%Y-%m-%d %H:%M}")
    assert metric(desk, "node_maintenance", node="node1") == [1]


def test_a_stalled_loop_leaves_no_green(desk, visit):
    page = visit(desk.url)
    expect(page.locator("h1")).to_have_text("All is well")
    assert green(page)

    with desk.turning:
        expect(page.locator("h1")).to_have_text("akash-ext has stalled")
        assert not green(page)
    expect(page.locator("h1")).to_have_text("All is well")


def test_it_never_says_that_all_is_well_while_a_source_is_unknown(desk):
    assert "All is well" in desk.get("/").text

    desk.world.set_source("provider", "unknown", "no answer")

    assert "All is well" not in desk.get("/").text


def test_a_critical_fault_leads_the_headline_before_a_lesser_source(desk):
    desk.report(Finding(code="odd", severity="critical", message="It is odd."))
    desk.world.set_source("chain", "unknown", "no answer")

    assert '<h1 class="critical">It is odd, and 1 more problem' in desk.get("/").text


def test_it_is_read_only_and_allows_nothing_from_outside(desk):
    policy = desk.get("/").headers["Content-Security-Policy"]

    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert not re.search("method=", desk.get("/").text)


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
    assert "And 9649 more" in html
    assert re.search(r"leases/(\d+)", html.partition('id="leases"')[2])[1] == "9999"
    assert re.search(r"<span>(node\d+)", html.partition('id="nodes"')[2])[1] == "node299"


def test_on_a_phone_the_warning_stays_in_view_and_an_incident_links_to_its_node(desk, visit):
    for number in range(8):
        desk.world.put_node(make_node(f"node{number}"))
    desk.report(Finding(code="odd", severity="warning", node="node7", message="It is odd."))
    page = visit(desk.url, 390)
    page.locator(".incident").get_by_role("link", name="node7").click()
    expect(page.locator("#node-node7")).to_be_in_viewport()

    page.locator("#sources").scroll_into_view_if_needed()
    desk.world.set_source("kubernetes", "unknown", "no answer")
    expect(page.locator("#banner")).to_contain_text("Kubernetes cannot be read")
    expect(page.locator("#banner")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()


@pytest.mark.parametrize("typed", ["42/1/1", "akash1tenant/42/1/1", "akash1t/42/1/1/akash1p"])
def test_a_lease_is_found_by_its_whole_id(desk, typed):
    add_lease(desk, "namespace", dseq=42)
    for path in (f"/?dseq={typed}", f"/leases/{typed}"):
        assert "Lease 42/1/1" in desk.get(path).text


def test_a_node_that_flaps_is_one_row_and_hides_no_worse_incident(desk):
    for name in ("node1", "node2"):
        desk.world.put_node(make_node(name))
    flap = Finding(code="flap", severity="warning", node="node1", message="m")
    for finding in (replace(flap, code="lost", node="node2", severity="critical"), *[flap] * 16):
        desk.report(finding)
        desk.report()

    past = desk.get("/").text.partition('id="ended"')[2].partition("</section>")[0]
    assert re.findall(r"<b>(.*?)</b>", past) == ["lost on node2", "flap on node1"]
    assert "16 times since" in past
