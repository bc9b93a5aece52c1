"""The page in Chromium, open while things go wrong on the real control plane."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from akash_ext.kube.watch import ASK_AFTER_SECONDS
from tests.plugins.gpu_health import cluster
from tests.rig import consistently, eventually, objects
from tests.rig.freezing import frozen
from tests.web.looking import green

# With these, no time-out can give a frozen server away before the test has given up.
PATIENT = {"kubernetes": {"watch_seconds": 3600, "timeout_seconds": 600}}


@pytest.fixture
def site(rig):
    rig.add_node("node1")
    rig.add_node("node2", gpus=8)
    rig.start_provider()
    for gap in ("no-agent", "no-alerts"):
        assert rig.command("dismiss", gap).returncode == 0
    return rig


def all_well(visit, product):
    page = visit(product.url)
    expect(page.locator("h1")).to_have_text("All is well")
    assert green(page)
    return page


def test_it_goes_on_while_a_word_is_selected(site, visit):
    agent = cluster.start_agent(site, "node2")
    page = all_well(visit, site.start_product())
    page.get_by_text("Free in Kubernetes").dblclick(position={"x": 30, "y": 8})

    cluster.xid_79(agent)
    expect(page.locator("h1")).to_contain_text("A GPU has failed (node2)")
    site.control_plane.kill_api_server()
    expect(page.locator("h1")).to_contain_text("Kubernetes cannot be read")

    assert page.evaluate("getSelection().toString()") == "Free"
    assert not green(page)


@pytest.mark.parametrize(
    ("program", "flags"),
    [("kube-apiserver", []), ("kube-apiserver", ["--dry-run"]), ("etcd", ["--dry-run"])],
)
def test_a_frozen_control_plane_is_doubted(site, visit, program, flags):
    page = all_well(visit, site.start_product(PATIENT, "run", *flags))

    with frozen(site.control_plane, program):
        expect(page.locator("h1")).to_contain_text("Kubernetes does not answer")
        assert not green(page)
    expect(page.locator("h1")).to_have_text("All is well")


def test_before_the_first_answer_no_lease_is_said_to_be_unknown(site, visit):
    with frozen(site.control_plane):
        product = site.start_product(PATIENT, wait=False)
        eventually(lambda: product.get("/leases/1").status_code, equals=503)
        page = visit(product.url)
        expect(page.locator("h1")).to_have_text("Starting")
        expect(page.locator("#ages")).to_contain_text("Kubernetes never")
        assert not green(page)
    expect(page.locator("h1")).to_have_text("All is well")
    assert product.get("/leases/1").status_code == 404


def test_kubernetes_is_asked_only_for_a_reader_and_no_more_for_many(site):
    product = site.start_product(None, "run", "--dry-run")

    def questions():
        return sum("metadata.name%3Ddefault" in each.uri for each in site.audit.requests())

    consistently(questions, ASK_AFTER_SECONDS + 1, equals=0)
    began = time.monotonic()
    with ThreadPoolExecutor(8) as readers:
        eventually(lambda: list(readers.map(product.get, "/" * 8)) and questions() >= 2)
    assert questions() <= 1 + (time.monotonic() - began) / ASK_AFTER_SECONDS


def test_a_node_is_back_without_its_gpus_and_its_fault_is_not_forgotten(site, visit):
    agent = cluster.start_agent(site, "node2")
    product = site.start_product(cluster.ALLOW)
    page = all_well(visit, product)
    expect(page.locator(".total b")).to_have_text(["8", "0", "8", "0"])
    site.provider.order(gpu=1).close()
    expect(page.locator("#orders")).to_contain_text("1 seen, 1 bid on, 0 won")
    cluster.xid_79(agent)
    expect(page.locator("h1")).to_contain_text("A GPU has failed (node2)")

    agent.set_boot_id(site.kubelet.reboot("node2", not_ready=True, plugin=False))

    eventually(lambda: product.findings("gpu-fault"), equals=[])
    waiting = "node2 should have at least 8 GPUs, and has 0 allocatable. It has only just become"
    expect(page.locator("#unconfirmed")).to_contain_text(waiting)
    expect(page.locator(".incident h3")).to_contain_text("A node is not back for rent yet")
    expect(page.locator("#node-node2")).to_contain_text("0 of 8 expected")
    expect(page.locator(".total b")).to_have_text(["8", "0", "0", "8"])
    expect(page.locator("h1")).to_contain_text("8 GPUs are unavailable: the device plugin")

    site.kubelet.register_plugin("node2")
    expect(page.locator("h1")).to_have_text("All is well")

    product.stop()
    product.start().wait_ready()
    page.reload()
    expect(page.locator("#ended li")).to_contain_text("Xid 79")
    expect(page.locator("#ended li")).to_contain_text("Ended by a reboot.")
    expect(page.locator(".chips .warning")).to_have_text("0000:a1:00 failed before")


def test_a_node_with_a_lease_and_no_agent_is_shut_down(site, visit):
    lease = site.add_lease(gpu=1)
    product = site.start_product()
    page, its_page = all_well(visit, product), visit(f"{product.url}/leases/{lease.dseq}")
    expect(its_page.locator("h1")).to_have_text(f"Lease {lease.dseq}: running")

    site.kubelet.shut_down("node2")

    expect(page.locator(".node").first).to_contain_text("not Ready")
    expect(page.locator("h1")).not_to_have_class("ok")
    expect(page.locator(".incident").first).to_contain_text("node2 is not Ready")
    expect(its_page.locator(".services")).to_contain_text("node down")
    assert not green(its_page)


@pytest.mark.parametrize("how", ["scaled", "crashed"])
def test_a_stopped_provider_comes_before_any_warning(site, visit, how):
    site.add_node("node3")
    site.kubelet.shut_down("node3")
    page = visit(site.start_product({"plugins": {"outages": {"node_seconds": 0}}}).url)
    expect(page.locator("h1")).to_have_text("A node is down (node3)")

    if how == "scaled":
        site.provider.scale(0)
        expect(page.locator("h1")).to_have_text(
            "The provider is stopped, and 1 more problem. 8 GPUs are unavailable: the provider is "
            "not running"
        )
    else:
        pod = site.api.get("pods", objects.PROVIDER_POD, objects.SERVICES_NAMESPACE)
        site.kubelet.exit_container(pod, 1, restart=False)
        expect(page.locator("h1")).to_contain_text("The provider's offer cannot be read")
        expect(page.locator(".incident").first).to_contain_text("The provider keeps dying")


def test_no_green_is_left_when_akash_ext_freezes_or_dies(site, visit):
    product = site.start_product()
    page = all_well(visit, product)

    for stop, go_on in ((product.freeze, product.thaw), (product.kill, product.start)):
        stop()
        expect(page.locator("h1")).to_have_text("akash-ext does not answer")
        assert page.title() == "akash-ext does not answer"
        assert not green(page)
        go_on()
        expect(page.locator("h1")).to_have_text("All is well")
        expect(page.locator("#stale")).to_be_hidden()


def test_a_lease_is_found_with_every_service_and_exit_also_after_its_end(site, visit):
    product = site.start_product()
    services = ["api", "db", "web", "worker"]
    lease, *_ = (site.add_lease(name, dseq=77) for name in services)
    quiet = site.add_lease("site", dseq=78)
    site.kubelet.exit_container(site.pod(lease, "api"), 137, "OOMKilled")
    for name in services:
        site.kubelet.exit_container(site.pod(lease, name), 1, restart=False)
    page = visit(product.url)
    expect(page.locator(".lease")).to_contain_text("1 exit out of memory")
    expect(page.locator("#done")).to_contain_text("in lease 77 (")
    assert lease.namespace not in page.locator("#done").inner_text()

    page.locator("input").fill(" 77 ")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Lease 77: not fully running")
    expect(page.locator(".services b")).to_have_text(services)
    expect(page.locator(".exits li")).to_have_count(5)
    expect(page.locator(".exits")).to_contain_text("OOMKilled, exit code 137")
    expect(page.locator(".services .tag")).to_have_text(["CrashLoopBackOff"] * 4)

    for pod in site.pods(lease):
        site.kubelet.restart_container(pod)
    expect(page.locator(".services .tag")).to_have_text(["running"] * 4)
    expect(page.locator(".services small")).to_have_count(0)

    for each in (lease, quiet):
        site.api.delete(objects.lease_namespace(each))
    expect(page.locator("h1")).to_have_text("Lease 77: ended")
    eventually(lambda: "Lease 78: ended" in product.get("/leases/78").text)
    product.stop()
    product.start().wait_ready()
    page.reload()
    expect(page.locator(".exits")).to_contain_text("OOMKilled, exit code 137")
    page.goto(f"{product.url}/leases/78")
    expect(page.locator("h1")).to_have_text("Lease 78: ended")
    expect(page.locator(".services b")).to_have_text(["site"])

    assert page.goto(f"{product.url}/leases/79").status == 404
    expect(page.locator("h1")).to_have_text("No lease 79 is known")
    assert not green(page)
    site.add_lease(dseq=79)
    expect(page.locator("h1")).to_have_text("Lease 79: running")
