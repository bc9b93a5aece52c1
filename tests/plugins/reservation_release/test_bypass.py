"""Whether the provider asks the screen, and the screen with a log that has no debug lines."""

import itertools
import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import Order
from akash_ext.actions.guard import Mode
from akash_ext.kube.control import Control
from akash_ext.testing import Replay, make_inventory, make_node, make_pod, make_status
from akash_ext_reservation_release import ReservationRelease
from tests.plugins.reservation_release.test_screen import ALICE, BOB, Faulty, order, start
from tests.plugins.reservation_release.test_wrapper import WRAPPER
from tests.rig import consistently, eventually

BYPASSED = "bid-screen-bypassed"


class Site(Replay):
    """A faulty node, and a provider that logs at the level `info`."""

    def __init__(self):
        super().__init__({"faulty": Faulty("node2"), "screen": ReservationRelease()})
        self.put(*(nodes := [make_node(), make_node("node2")]))
        inventory = make_inventory(nodes)
        self.put(inventory=inventory, status=make_status(inventory), orders=())
        self._dseqs = itertools.count()

    def bid(self, times=1, *, asks=False, ahead=0, apart=100, placed=True):
        for _ in range(times):
            self.advance(apart)
            if asks:
                self.screen(order(gpus=0))
            at, id = self.now + timedelta(seconds=ahead), f"{ALICE}/{next(self._dseqs)}/1/1"
            logged = Order(id=id, owner=ALICE, reserved_at=at, bid_at=at, placed=placed)
            self.put(orders=(logged,))

    def run_as(self, name):
        mode = Mode(leading=name != "standby", dry_run=name == "dry run")
        self._performer = replace(self._performer, mode=lambda: mode)
        self.restart()

    @property
    def codes(self):
        return {each.code for each in self.findings()} & {BYPASSED, "gpus-screened"}

    @property
    def was_bypassed(self):
        return any(change.finding.code == BYPASSED for change in self.changes)


def test_a_screen_that_is_no_longer_asked_is_reported_until_it_is():
    site = Site()
    site.bid(5)
    assert site.codes == set()
    site.bid(asks=True)
    site.restart()
    site.bid(2)
    assert site.codes == {"gpus-screened"}
    site.bid()
    assert site.codes == {BYPASSED}

    site.restart()
    site.put(orders=())
    site.advance(40 * 86400)
    assert site.codes == {BYPASSED}
    site.bid(asks=True)
    assert site.codes == {"gpus-screened"}


def test_a_wrapper_that_was_removed_on_purpose_is_forgotten():
    site = Site()
    site.bid(asks=True)
    site.bid(3)
    site.advance(60)
    site._world.set_control(Control(dismissed={BYPASSED: site.now}))
    site.bid(5)
    assert (site.was_bypassed, site.codes) == (True, set())
    site.bid(asks=True)
    site.bid(3)
    assert site.codes == {BYPASSED}


@pytest.mark.parametrize("why", ["clock ahead", "found again", "was down", "stray failures"])
def test_no_false_alert(why):
    site = Site()
    site.bid(asks=True)
    if why == "clock ahead":
        site.bid(10, asks=True, ahead=30, apart=1)
    elif why == "found again":
        site.bid(10, placed=False)
    elif why == "was down":
        site.advance(3600)
        site.restart()
        site.bid(10, ahead=-600, apart=1)
        site.bid(10, apart=1)
    else:
        for _ in range(5):
            site.bid(2)
            site.bid(asks=True)
    assert (site.was_bypassed, site.codes) == (False, {"gpus-screened"})


@pytest.mark.parametrize("mode", ["paused", "standby", "dry run"])
def test_a_process_that_does_not_screen_neither_alerts_nor_withholds_gpus(mode):
    site = Site()
    site.bid(asks=True)
    switch = site.pause if mode == "paused" else lambda on: site.run_as(mode if on else "leader")
    switch(True)
    site.bid(5)
    assert site.codes == set()

    switch(False)
    site.advance(3600)
    assert (site.was_bypassed, site.codes) == (False, {"gpus-screened"})


def test_with_two_replicas_the_other_may_have_been_asked():
    site = Site()
    ours = {"namespace": "akash-ext", "service": "", "app": "akash-ext"}
    site.put(*(make_pod(f"akash-ext-{n}", controller_kind="ReplicaSet", **ours) for n in (1, 2)))
    site.bid(asks=True)
    site.bid(27)
    assert not site.was_bypassed
    site.bid()
    assert site.codes == {BYPASSED}


def test_a_log_that_shows_no_reservations_does_not_lift_the_cap():
    replay = start(max_open_bids=2)
    replay.put(orders=(Order(id=f"{ALICE}/1/1/1", owner=ALICE, outcome="declined"),))
    assert [bool(replay.screen(order())) for _ in range(3)] == [False, False, True]


def test_spam_is_seen_by_the_sizes_in_the_requests():
    replay = start()
    replay.put(make_node(), make_node("node2"))
    for number in range(3):
        assert replay.findings("order-spam") == []
        replay.screen(order(gpus=8, count=2))
        logged = Order(id=f"{ALICE}/{number}/1/1", owner=ALICE, held=True, bid_at=replay.now)
        full = Order(owner=BOB, outcome="declined", reason="capacity", ended_at=replay.now)
        replay.put(orders=(logged, *[replace(full, id=str(n)) for n in range(3)]))
        replay.advance(90)
    [spam] = replay.findings("order-spam")
    assert spam.message.startswith(f"Unaccepted bids hold 16 GPUs, most of it for {ALICE}.")


def test_live_the_wrapper_is_installed_removed_and_installed_again(rig):
    rig.add_node("node1", gpus=8)
    (script := rig.folder / "price.sh").write_text(WRAPPER.read_text() + "echo 1.5\n")
    script.chmod(0o755)
    provider = rig.start_provider("0.16.5")
    product = rig.start_product()
    provider.script_environment = {"AKASH_EXT_URL": product.url}

    def checked():
        found = json.loads(product.command("check", "--json").stdout)["findings"]
        return [(each["code"], each["severity"]) for each in found if "screen" in each["code"]]

    provider.order(cpu="0.1")
    assert checked() == [("bid-screen-unused", "info")]
    provider.price_script = script
    provider.order(cpu="0.1")
    eventually(checked, equals=[])

    provider.price_script = None
    for _ in range(3):
        consistently(lambda: product.findings(BYPASSED), 0.2, equals=[])
        provider.order(BOB, cpu="0.1")
    product.wait_for_finding(BYPASSED)
    eventually(checked, equals=[(BYPASSED, "warning")])
    product.stop()
    product.start().wait_ready()
    consistently(lambda: len(product.findings(BYPASSED)), 1, equals=1)

    provider.price_script = script
    provider.order(cpu="0.1")
    eventually(lambda: product.findings(BYPASSED), equals=[])
