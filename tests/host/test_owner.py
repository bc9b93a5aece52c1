"""Stored state has an owner. Any other process only observes, unless it is told to lead."""

from contextlib import contextmanager

from akash_ext import Host, hookimpl, load_config
from akash_ext.labels import OWNER
from tests.host.support import crash
from tests.plugins.gpu_health.cluster import start_agent, xid_79
from tests.rig import eventually

QUICK = {"state": {"lease_seconds": 2}}


class Listener:
    def __init__(self):
        self.codes = []

    @hookimpl
    def notify(self, change):
        self.codes.append(change.finding.code)


@contextmanager
def script(rig, **options):
    kubernetes = {"kubeconfig": str(rig.control_plane.kubeconfig())}
    config = load_config(QUICK | {"kubernetes": kubernetes, "http": {"operator_listen": ""}})
    with Host(config, {"listener": (listener := Listener())}, **options) as host:
        yield host._daemon.backend.status, listener.codes


def lease(rig):
    return rig.api.get("leases", "akash-ext-leader", "akash-ext")


def owner(rig):
    return lease(rig)["metadata"]["annotations"][OWNER]


def role(product):
    return product.get("/readyz").text.strip()


def wait_for_attempts(rig, count=4):
    """Until the election has looked at the Lease that often."""
    looks = lambda: len(rig.audit.requests(verb="get", resource="leases"))  # noqa: E731
    before = looks()
    eventually(lambda: looks() >= before + count)


def test_a_script_beside_an_installation_calls_its_hooks_and_never_leads(rig):
    rig.add_node("node1")
    tenant = rig.add_lease()
    installed = rig.start_product(QUICK, "run", "--chart")
    with script(rig) as (status, codes):
        eventually(lambda: "observing" in codes)
        crash(rig, tenant)
        eventually(lambda: "service-exited" in codes)

        installed.stop()
        wait_for_attempts(rig)
        assert (lease(rig)["spec"]["holderIdentity"], status().leading) == ("", False)
        rig.api.delete(lease(rig))
        wait_for_attempts(rig)
        assert rig.api.find("leases", "akash-ext-leader", "akash-ext") is None
        assert role(installed.start().wait_ready()) == "ok"


def test_a_script_that_is_the_only_installation_leads_and_a_second_stands_by(rig):
    with script(rig) as (first, _):
        eventually(lambda: first().leading)
    with script(rig) as (again, _), script(rig) as (second, codes):
        eventually(lambda: sorted([again().leading, second().leading]), equals=[False, True])
        assert (owner(rig), "observing" in codes) == ("script", False)
        product = rig.start_product(QUICK)
        assert "belongs to an embedding script" in product.wait_for_finding("observing")["message"]
        assert "only observes" in product.get("/").text


def test_a_script_does_not_follow_an_older_release_that_names_no_owner(rig, monkeypatch):
    rig.start_product(QUICK).kill()
    rig.api.patch(
        lease(rig), {"metadata": {"annotations": None}, "spec": {"leaseDurationSeconds": 600}}
    )
    with script(rig) as (status, _):
        eventually(lambda: status().other_leader)
        rig.api.patch(lease(rig), {"spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}})
        eventually(lambda: status().other_owner, equals="an older release")
        product = rig.start_product(QUICK)
        assert role(product) == "standing by"
        product.kill()

        # If that release does not come back, it was this script's own old version.
        monkeypatch.setattr("akash_ext.kube.election._OLDER_RELEASE_GONE", 1)
        rig.api.patch(lease(rig), {"spec": {"holderIdentity": ""}})
        eventually(lambda: status().leading)


def test_lead_takes_over_and_the_chart_takes_back_what_is_abandoned(rig):
    by_hand = rig.start_product(QUICK)
    chart = rig.start_product(QUICK, "run", "--chart")
    eventually(lambda: (role(by_hand), role(chart)), equals=("observing", "ok"))

    with script(rig, lead=True) as (status, _):
        eventually(lambda: status().leading)
        assert (owner(rig), role(chart)) == ("script", "observing")
    eventually(
        lambda: (owner(rig), role(by_hand), role(chart)), equals=("chart", "observing", "ok")
    )


def test_the_chart_leads_again_when_another_owners_lease_is_deleted(rig):
    chart = rig.start_product(QUICK, "run", "--chart")
    with script(rig, lead=True) as (status, _):
        eventually(lambda: status().leading)
        chart.freeze()
    rig.api.delete(lease(rig))
    chart.thaw()
    eventually(lambda: role(chart), equals="ok")


def test_an_observer_with_the_leaders_alert_url_sends_no_second_alert(rig, webhook):
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    config = QUICK | {"plugins": {"notify": {"urls": [webhook.url]}}}
    rig.start_product(config, "run", "--chart")
    observer, agent = rig.start_product(config), start_agent(rig)
    xid_79(agent)
    observer.wait_for_finding("gpu-fault")
    eventually(lambda: webhook.titles)
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: any("RESOLVED" in title for title in webhook.titles))
    assert len([title for title in webhook.titles if "gpu-fault" in title]) == 2


def test_cleanup_waits_out_the_lease_of_a_controller_that_could_not_release_it(rig):
    product = rig.start_product({"state": {"lease_seconds": 5}})
    assert "is running" in product.command("cleanup", "--yes").stderr
    product.kill()
    assert product.command("cleanup", "--yes").returncode == 0
