"""An open incident must not swallow what happens next, nor a restart invent an end."""

import pytest

from akash_ext import Bidding, Order
from akash_ext.alerts.record import INCIDENT
from akash_ext.hooks.tracker import TRACKED
from akash_ext.testing import make_pod
from tests.alerts.night import BYSTANDER, OWNER, PCI, VICTIM, WAITING, Night, line, saying
from tests.host.support import finding


@pytest.fixture
def night():
    """A card has been lost, and that has been told."""
    night = Night()
    night.lose_card()
    night.wait(60)
    return night


def reasons(night):
    return [text[5:] for each in night.chat.notices for text in each.lines if text[:5] == "Why: "]


def forget(night, prefix):
    for id in night._store.read(prefix):
        night._store.put(prefix, id, None)


def test_a_node_that_stays_down_is_news_once(night):
    night.shut_down()
    night.wait(590)
    assert reasons(night) == []
    night.wait(60)
    night.restart()
    night.wait(4 * 3600)
    assert reasons(night) == ["the node has been down for 10 min"]


@pytest.mark.parametrize(
    "pci, why",
    [
        (PCI, "the reboot did not help, and the card has failed again"),
        ("0000:a2:00", "another card has failed"),
    ],
)
def test_a_card_that_fails_after_the_reboot_is_news(night, pci, why):
    night.boot(gpus=0)
    night.wait(60)
    night.lose_card(pci)
    night.wait(3600)
    assert reasons(night) == [why]


def test_a_second_reason_for_a_person_is_news_and_says_how_the_node_stands_then(night):
    night.put(WAITING)
    night.wait(200)
    [lifted] = [each for each in night.chat.notices if each.title.startswith("ESCALATED")]
    assert line(lifted, "Done").startswith("NOT cordoned")

    night.remove(WAITING)
    night.boot(gpus=0)
    night.wait(3600)
    assert reasons(night)[1:] == ["the reboot did not help, because GPUs are missing"]


def test_a_graver_fault_says_that_it_was_cordoned_and_under_which_title_it_began():
    night = Night()
    night.boot(gpus=0)
    night.wait(200)
    night.lose_card()
    night.wait(5)

    notice = night.chat.notices[1]
    assert line(notice, "Done").startswith("Cordoned node2")
    assert line(notice, "Earlier alerts") == "count-clamped on node2"


def test_a_node_that_is_emptied_while_down_is_still_down():
    night = Night()
    night.shut_down()
    night.wait(60)
    night.change_node("node2", unschedulable=True)
    night.end_lease(VICTIM)
    night.end_lease(BYSTANDER)
    night.wait(2 * 86400)
    assert not any(notice.is_end for notice in night.chat.notices)


def test_dead_pods_are_one_story_that_a_restart_while_the_node_is_down_does_not_end():
    night = Night(allow=[])
    dead = {"namespace": VICTIM, "node": "node2", "phase": "Failed", "reason": "Evicted"}
    night.put(*(make_pod(f"llm-x{n}", ready=False, **dead) for n in range(108)))
    night.wait(600)
    night.shut_down()
    night.wait(60)
    night.restart()
    night.wait(5)

    assert {"dead-pods-counted", "count-clamped"} < {each.code for each in night.findings()}
    assert night.chat.titles == [
        "WARNING: dead-pods-counted on node2",
        "CRITICAL: node-down on node2",
    ]


def test_a_pod_that_waits_is_one_story_whoever_is_blamed_meanwhile():
    night = Night()
    night.put(WAITING)
    night.wait(200)
    night.restart()
    night.wait(5)
    assert len(night.findings()) == 2
    night.remove(WAITING)

    assert [title.split()[0] for title in night.chat.titles] == ["WARNING:", "RESOLVED:"]
    assert [each.closed_at for each in night.period().incidents] == [night.now]


def test_leases_that_the_provider_gives_up_belong_to_their_nodes_story():
    night = Night()
    night.shut_down()
    night.wait(200)
    order = Order(id=f"{OWNER}/7001/1/1", owner=OWNER, ended_at=night.now)
    night.put(bidding=Bidding(given_up=(order,)))
    assert "7001 (akash1qq..7x2p)" in night.findings("lease-given-up")[0].message
    night.end_lease(VICTIM)
    night.wait(4000)
    assert night.chat.titles == ["CRITICAL: node-down on node2"]


def test_what_only_expires_is_not_resolved():
    night = Night()
    order = Order(id=f"{OWNER}/7001/1/1", owner=OWNER, ended_at=night.now)
    night.put(bidding=Bidding(given_up=(order,)))
    night.wait(4000)
    assert night.chat.titles == ["WARNING: lease-given-up", "CLOSED: lease-given-up"]


def test_failing_bids_end_with_a_bid_and_not_with_a_fresh_log():
    night, empty = Night(), {"wallet-empty": 60}
    night.put(bidding=Bidding(seen=60, declined=empty, since_bid=empty))
    night.wait(60)
    night._world.update(bidding=Bidding())
    night.restart()
    assert night.findings("bids-failing")[0].message == "Still no bid: the wallet is empty."

    night.put(bidding=Bidding(seen=1, bid=1))
    assert night.chat.titles == ["CRITICAL: bids-failing", "RESOLVED: bids-failing"]


def test_an_incident_whose_finding_was_not_stored_is_not_called_resolved():
    replay, tell, chat = saying()
    tell(finding(sources=("provider",)))
    replay.set_source("provider", "unknown")
    tell()
    forget(replay, TRACKED)
    replay._world.set_source("provider", "ok")
    replay.restart()
    assert chat.titles == ["WARNING: trouble", "CLOSED: trouble"]


def test_a_finding_whose_incident_was_not_stored_still_gets_its_alert():
    replay, tell, chat = saying()
    tell(finding(), wait=0)
    forget(replay, INCIDENT)
    replay.restart()
    replay.advance(5)
    assert chat.titles == ["WARNING: trouble"]


def test_a_clock_that_is_set_back_changes_no_length_and_counts_no_hour_twice(night):
    night.wait(7140)
    night.step_clock(-3600)
    night.wait(60)
    night.boot()
    night.wait(3600)

    assert night.chat.notices[-1].lines[1].startswith("Cost: 2 h 1 min")
    period = night.period(2)
    hours = (period.until - period.counted_since).total_seconds() / 3600
    assert period.gpu_hours.total == pytest.approx(40 * hours)


def test_a_clock_that_is_wrong_for_a_while_costs_no_record(night):
    night.boot()
    night.wait(600)
    for days in (400, -400):
        night.step_clock(days * 86400)
        night.wait(3600)

    period = night.period()
    assert (len(period.incidents), len(period.cards)) == (1, 1)
    assert period.gpu_hours.unavailable["gpu-fault"] > 0
