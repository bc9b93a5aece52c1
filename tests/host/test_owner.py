"""Stored state has an owner. Any other process only observes, unless it is told to lead."""

from contextlib import contextmanager

from akash_ext import Host, hookimpl, load_config
from akash_ext.labels import OWNER
from tests.host.support import crash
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


def test_a_script_does_not_follow_an_older_release_that_names_no_owner(rig):
    rig.start_product(QUICK).kill()
    rig.api.patch(
        lease(rig), {"metadata": {"annotations": None}, "spec": {"leaseDurationSeconds": 600}}
    )
    with script(rig) as (status, _):
        eventually(lambda: status().other_leader)
        rig.api.patch(lease(rig), {"spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}})
        eventually(lambda: status().other_owner, equals="an older release")
        assert role(rig.start_product(QUICK)) == "standing by"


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
