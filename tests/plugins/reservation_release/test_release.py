"""When the plugin asks for a refresh, and when it gives up, on the real loop and a fake clock."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import Order, OrderUnit, Pod, RefreshInventory, Reservation, Resources
from akash_ext.testing import START, Replay, make_inventory, make_lease_id, make_node, make_status
from akash_ext_reservation_release import ReservationRelease

GI = 2**30
SPAMMER = "akash1spammer"


def gpus(count):
    return Resources(cpu=1000 * count, gpu=count, memory=GI * count, storage=GI * count)


class Provider:
    """A stand-in that keeps dropped reservations until a refresh by one of `methods`."""

    def __init__(self, methods=("annotate", "recreate"), *, used=0, allow=None, **settings):
        self.methods, self.pending, self.ghosts, self.miscount = methods, [], [], []
        self.inventory = make_inventory([make_node(used=gpus(used))])
        plugin = ReservationRelease(**settings)
        self.replay = Replay({"reservation-release": plugin}, allow=allow)
        self.replay.on(RefreshInventory, self._refresh)
        self.show()

    @property
    def refreshes(self):
        return [request.method for request in self.replay.done(RefreshInventory)]

    @property
    def alarms(self):
        return [change for change in self.replay.changes if change.severity != "info"]

    def show(self):
        status = make_status(self.inventory, self.pending, [*self.miscount, *self.ghosts])
        self.replay.put(status=status, inventory=self.inventory)

    def drop(self, count):
        self.ghosts.append(gpus(count))
        self.show()
        self.wait(0.01)

    def wait(self, seconds):
        self.replay.advance(seconds)

    def _refresh(self, request):
        self.replay.now += timedelta(milliseconds=20)
        if request.method not in self.methods or not self.ghosts:
            return "no-effect"
        self.ghosts.clear()
        self.show()
        return "worked"


def test_a_leak_is_released_with_one_annotation():
    provider = Provider()
    provider.drop(8)

    assert (provider.refreshes, provider.ghosts) == (["annotate"], [])
    opened, closed = provider.replay.changes
    assert (opened.finding.code, closed.kind) == ("ghost-capacity", "closed")
    assert opened.finding.details == gpus(8).as_dict()
    assert "8 GPU, 8 CPU, 8Gi memory" in opened.finding.message


def test_a_live_reservation_with_a_ram_volume_is_no_leak():
    provider = Provider()
    status = make_status(provider.inventory, [gpus(2) + Resources(memory=8 * GI)])
    listed = Reservation(resources=gpus(2), volumes={"ram": 8 * GI, "beta3": 100 * GI})
    provider.replay.put(status=replace(status, pending=(listed,)))
    provider.wait(3600)

    assert (provider.refreshes, provider.replay.changes) == ([], [])


def test_a_count_that_has_wrapped_hides_no_leak_on_another_node():
    provider = Provider()
    provider.inventory = make_inventory([make_node(), make_node("node2", used=Resources(gpu=9))])
    status = make_status(provider.inventory, ghosts=[gpus(2)])
    wrapped = replace(status.nodes[1], available=replace(status.nodes[1].available, gpu=2**64 - 1))
    provider.ghosts.append(gpus(2))
    provider.replay.put(
        status=replace(status, nodes=(status.nodes[0], wrapped)), inventory=provider.inventory
    )

    assert provider.replay.changes[0].finding.details == gpus(2).as_dict()


def test_the_method_that_works_is_remembered_over_a_restart_but_not_for_ever():
    provider = Provider(["recreate"])
    provider.drop(8)
    provider.replay.restart()
    provider.drop(8)
    assert provider.refreshes == ["annotate", "recreate", "recreate"]

    provider.methods = ["annotate", "recreate"]
    provider.wait(25 * 3600)
    provider.drop(8)
    assert provider.refreshes[3:] == ["annotate"]
    assert provider.alarms == []


def test_where_nothing_works_it_escalates_once_advises_an_upgrade_and_rests():
    provider = Provider([])
    provider.drop(8)
    provider.wait(3000)

    assert provider.refreshes == ["annotate", "recreate"] * 3
    (alarm,) = provider.alarms
    assert alarm.kind == "escalated"
    assert "v0.5.12" in alarm.finding.advice
    assert "upgrade" in alarm.finding.advice

    provider.replay.restart()
    provider.wait(3000)
    assert (len(provider.refreshes), len(provider.alarms)) == (8, 1)

    provider.methods = ["annotate"]
    provider.wait(3600)
    assert (provider.ghosts, provider.replay.findings()) == ([], [])


@pytest.mark.parametrize("seconds", [1, 5, 600])
def test_figures_that_mislead_delay_no_real_leak(seconds):
    provider = Provider()
    provider.miscount = [gpus(1)]
    provider.show()
    provider.wait(seconds)

    provider.drop(4)
    assert provider.ghosts == []

    provider.wait(600)
    made = len(provider.refreshes)
    provider.drop(4)
    provider.wait(600)
    assert (provider.ghosts, len(provider.refreshes)) == ([], made + 1)


@pytest.mark.parametrize("answers", [["worked"], ["unknown"], ["no-effect"] * 5 + ["worked"]])
def test_a_leak_that_spam_renews_at_once_pages_nobody(answers):
    provider = Provider()

    def refresh(request):
        provider.replay.now += timedelta(milliseconds=20)
        return answers[len(provider.refreshes) % len(answers)]

    provider.replay.on(RefreshInventory, refresh)
    provider.drop(8)
    provider.wait(120)

    assert 30 < len(provider.refreshes) <= 250
    assert provider.alarms == []


def test_small_leaks_in_a_flood_share_refreshes_so_that_a_large_one_need_not_wait():
    provider = Provider()
    for _ in range(200):
        provider.ghosts.append(Resources(cpu=100))
        provider.show()
        provider.wait(0.1)
        assert len(provider.ghosts) <= 11
    assert len(provider.refreshes) < 40

    provider.drop(8)
    assert provider.ghosts == []
    assert "held" not in {action.result for action in provider.replay.actions}


def test_a_leak_that_may_not_be_released_becomes_a_warning():
    provider = Provider(allow=[])
    provider.drop(8)
    provider.wait(299)
    assert provider.alarms == []

    provider.wait(2)
    (finding,) = provider.replay.findings()
    assert (finding.severity, provider.refreshes) == ("warning", [])
    assert "actions.allow" in finding.advice
    assert [action.result for action in provider.replay.actions] == ["held"]


def test_refreshes_that_fail_become_a_warning_after_5_minutes_and_page_nobody():
    provider = Provider()

    def fail(request):
        raise OSError("the API server refuses")

    provider.replay.on(RefreshInventory, fail)
    provider.drop(8)
    provider.wait(299)
    assert provider.alarms == []

    provider.wait(2)
    assert [(alarm.severity, alarm.needs_person) for alarm in provider.alarms] == [
        ("warning", False)
    ]


def test_a_lease_that_no_longer_fits_causes_no_refresh_until_something_is_dropped():
    provider = Provider(used=6)
    provider.pending = [gpus(6)]
    provider.show()
    provider.wait(600)
    assert provider.refreshes == []

    provider.drop(2)
    provider.wait(600)
    assert (provider.refreshes, provider.ghosts) == (["annotate"], [])
    assert {change.finding.code for change in provider.replay.changes} == {"reservation-dropped"}


def test_a_drop_is_noticed_without_the_inventory_operator():
    provider = Provider(["recreate"])
    provider.replay.set_source("inventory", "unknown")
    provider.ghosts.append(gpus(8))
    provider.replay.put(status=make_status(provider.inventory, ghosts=provider.ghosts))
    provider.wait(1)

    assert (provider.refreshes, provider.ghosts) == (["annotate", "recreate"], [])


def test_differing_node_sets_neither_open_nor_close_a_leak():
    provider = Provider(allow=[])
    grown = make_inventory([make_node(), make_node("node2")])
    provider.replay.put(inventory=grown)
    provider.wait(10)
    assert provider.replay.changes == []

    provider.drop(8)
    provider.replay.put(inventory=grown)
    assert provider.replay.findings("ghost-capacity")[0].details == gpus(8).as_dict()


def test_a_refusal_triggers_a_refresh_even_if_no_leak_shows():
    provider = Provider(deny=frozenset([SPAMMER]))
    assert provider.replay.screen(Order(owner=SPAMMER))
    provider.wait(600)

    assert provider.refreshes == ["annotate", "recreate"]
    assert (provider.replay.findings(), provider.alarms) == ([], [])


def test_a_refusal_whose_leak_shows_costs_one_refresh():
    provider = Provider(deny=frozenset([SPAMMER]))
    provider.replay.screen(Order(owner=SPAMMER))
    provider.wait(0.1)
    provider.drop(8)
    provider.wait(600)

    assert provider.refreshes == ["annotate"]


def test_setting_the_clock_back_delays_no_release():
    provider = Provider([])
    provider.drop(4)
    provider.replay.now -= timedelta(hours=1)
    provider.methods = ["annotate"]
    provider.drop(4)

    assert provider.ghosts == []


def hold(provider, outcome):
    unit = OrderUnit(resources=gpus(2), count=2)
    order = Order(id="akash1tenant/1000/1/1", owner="akash1tenant", units=(unit,), held=True)
    provider.pending = [gpus(4)]
    provider.show()
    provider.replay.put(orders=(replace(order, outcome=outcome, reserved_at=START),))


@pytest.mark.parametrize("outcome", ["open", "closed", "won"])
def test_a_reservation_held_past_both_timeouts_is_reported(outcome):
    provider = Provider(bid_timeout_seconds=120)
    hold(provider, outcome)
    provider.wait(120 + 300)
    assert provider.replay.findings() == []

    provider.wait(61)
    (finding,) = provider.replay.findings()
    assert (finding.code, finding.severity) == ("reservation-held", "warning")
    assert "akash1tenant/1000/1/1 still holds 4 GPU, 4 CPU" in finding.message
    assert provider.refreshes == []

    [order] = provider.replay.cluster.orders
    provider.replay.put(orders=(replace(order, held=False, released_at=provider.replay.now),))
    assert provider.replay.findings() == []


@pytest.mark.parametrize("outcome", ["open", "won"])
@pytest.mark.parametrize("end", ["released", "no longer listed", "provider restarted"])
def test_a_held_reservation_stays_reported_although_the_log_has_lost_it(outcome, end):
    provider = Provider()
    replay = provider.replay
    hold(provider, outcome)
    provider.wait(700)
    [order] = replay.cluster.orders
    for source in ("provider-log", "provider-workload"):
        replay.set_source(source, "unknown")
    replay.restart()
    replay.put(orders=())
    replay.set_source("provider-workload", "ok")
    provider.wait(3600)
    assert [change.kind for change in replay.changes] == ["opened"]

    if end == "released":
        replay.put(orders=(Order(id=order.id, outcome="closed", released_at=replay.now),))
    elif end == "no longer listed":
        provider.pending = [gpus(5)]
        provider.show()
    else:
        replay.put(provider_pod=Pod(namespace="", name="", running_since=replay.now))
    assert replay.findings("reservation-held") == []


@pytest.mark.parametrize("excuse", ["deployed", "nothing pending", "no timeout"])
def test_a_reservation_is_not_overdue_with_an_excuse(excuse):
    provider = Provider(bid_timeout_seconds=0 if excuse == "no timeout" else 300)
    hold(provider, "won")
    if excuse == "deployed":
        provider.replay.start_lease("lease1", make_lease_id())
    elif excuse == "nothing pending":
        provider.pending = []
        provider.show()
    provider.wait(86400)

    assert provider.replay.findings() == []


@pytest.mark.parametrize(("replicas", "mebibytes"), [(1, 64), (1, 128), (3, 320)])
def test_the_sidecars_of_a_confidential_order_are_no_leak(replicas, mebibytes):
    provider = Provider()
    provider.pending.append(gpus(3))
    provider.miscount.append(Resources(cpu=100 * replicas, memory=mebibytes * 2**20))
    provider.show()
    provider.wait(300)
    assert (provider.refreshes, provider.replay.findings()) == (["annotate", "recreate"], [])

    provider.drop(2)
    provider.wait(300)
    assert (provider.refreshes[2:], provider.ghosts, provider.alarms) == (["annotate"], [], [])


def test_a_dropped_order_of_the_size_of_sidecars_is_still_released():
    provider = Provider()
    provider.pending.append(gpus(3))
    provider.ghosts.append(Resources(cpu=1000, memory=GI))
    provider.show()
    provider.wait(1)
    assert (provider.refreshes, provider.ghosts) == (["annotate"], [])


def test_a_drop_that_only_the_log_shows_is_released():
    provider = Provider()
    replay = provider.replay
    replay.on(RefreshInventory, lambda _: replay.put(dropped=Resources()) or "worked")

    replay.put(dropped=gpus(8))
    provider.wait(600)

    opened, closed = replay.changes
    assert (opened.finding.details, closed.kind) == (gpus(8).as_dict(), "closed")
    assert provider.refreshes == ["annotate"]


@pytest.mark.parametrize(
    ("answer", "methods"), [("worked", ["annotate"]), ("unknown", ["annotate", "recreate"])]
)
def test_a_leak_in_an_old_status_is_not_chased_until_it_is_read_again(answer, methods):
    provider = Provider()
    replay = provider.replay

    def refresh(request):
        replay.now += timedelta(milliseconds=20)
        return answer

    replay.on(RefreshInventory, refresh)
    replay.put(status_read_at=replay.now)
    provider.drop(8)
    provider.wait(600)
    assert (provider.refreshes, replay.findings()) == (methods, [])

    replay.put(status_read_at=replay.now)
    provider.wait(600)
    assert (provider.refreshes, provider.alarms) == (methods * 2, [])
