"""chain-watch's rules, on the real loop with a fake clock."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import BidResult, ChainOrder, Coin, Host, Order, Wallet, load_config
from akash_ext.testing import START, Replay, make_chain, make_chain_lease, make_lease_id, make_pod
from akash_ext_chain_watch import ChainWatch

LEASE = make_lease_id()
PROVIDER_POD = make_pod("akash-provider-0", namespace="akash-services", service="")


@pytest.fixture
def replay():
    replay = Replay({"chain-watch": ChainWatch()})
    replay.put(PROVIDER_POD, chain=make_chain(), orders=())
    return replay


def change(replay, **fields):
    """One round of the reader."""
    chain = replay.cluster.chain
    replay.put(chain=replace(chain, height=chain.height + 1, **fields))


def found(replay):
    return [(finding.code, finding.severity) for finding in replay.findings()]


def restart(replay, **fields):
    """A new process, which has yet to read the chain and then has only `fields` from before."""
    replay.set_source("chain", "unknown")
    replay._world.update(chain=None)
    replay.restart()
    replay.advance(5)
    replay.put(chain=make_chain(**fields))


def has_closed(replay):
    return any(change.kind == "closed" for change in replay.changes)


@pytest.mark.parametrize(
    ("facts", "severity"),
    [
        ({}, "warning"),
        ({"is_behind": True}, "critical"),
        ({"is_behind": True, "is_providers_node": False}, "warning"),
    ],
)
def test_a_failing_node_gives_one_finding_until_it_answers(replay, facts, severity):
    change(replay, **facts)
    replay.set_source("chain", "unknown")
    replay.advance(299)
    assert found(replay) == []
    replay.advance(3600)
    assert found(replay) == [("rpc-unhealthy", severity)]
    assert replay.findings()[0].impact.blocks_bids == (severity == "critical")
    replay._world.update(chain=None)
    replay.restart()
    assert not has_closed(replay)
    replay.put(chain=make_chain())
    assert found(replay) == []


def new_orders(replay, count, every=150, logged=False):
    for _ in range(count):
        id = f"akash1tenant/{int(replay.now.timestamp())}/1/1"
        order = ChainOrder(id=id, created_at=replay.now)
        if logged:
            declined = Order(id=id, outcome="declined", reason="attributes", ended_at=replay.now)
            replay.put(orders=(*replay.cluster.orders[-2:], declined))
        replay.advance(every)
        change(replay, orders=(*replay.cluster.chain.orders, order))


def test_a_provider_that_ignores_orders_is_reported_until_it_reacts(replay):
    new_orders(replay, 20, logged=True)
    new_orders(replay, 4)
    assert found(replay) == []
    new_orders(replay, 1)
    assert found(replay) == [("bid-engine-silent", "critical")]

    replay.put(replace(PROVIDER_POD, running_since=replay.now))
    restart(replay)
    replay.advance(40 * 86_400)
    assert not has_closed(replay)
    new_orders(replay, 1, logged=True)
    assert found(replay) == []


def test_orders_are_not_ignored_in_a_short_burst_or_before_the_provider_started(replay):
    new_orders(replay, 50, every=2)
    replay.advance(100)
    replay.put(replace(PROVIDER_POD, running_since=replay.now))
    replay.advance(3600)
    change(replay)
    assert replay.changes == []


def test_a_bid_that_times_out_is_no_reaction(replay):
    new_orders(replay, 5)
    replay.put(orders=(Order(id="a/1/1/1", outcome="timeout", ended_at=replay.now),))
    assert found(replay) == [("bid-engine-silent", "critical")]


def test_without_the_log_only_a_long_time_without_a_bid_is_mentioned(replay):
    replay.set_source("provider-log", "absent")
    new_orders(replay, 99)
    assert found(replay) == []
    new_orders(replay, 1)
    assert found(replay) == [("bid-engine-silent", "info")]
    change(replay, orders=(ChainOrder(id="a/1/1/1", created_at=replay.now, has_our_bid=True),))
    assert found(replay) == []


WAITING = tuple(Order(id=f"akash1tenant/{dseq}/1/1") for dseq in range(3))


def test_reservations_that_hang_are_reported_until_one_is_answered(replay):
    replay.set_source("chain", "absent")
    declined = Order(id="a/9/1/1", outcome="declined", reason="attributes", ended_at=START)
    replay.put(orders=(*WAITING[:2], declined, WAITING[2]))
    replay.advance(599)
    assert found(replay) == []
    replay.advance(1)
    assert found(replay) == [("bid-engine-silent", "critical")]
    replay.put(orders=())
    replay.restart()
    assert not has_closed(replay)

    won = Order(id="a/10/1/1", outcome="won", held=True, reserved_at=replay.now)
    replay.put(orders=(*WAITING, won))
    replay.advance(3600)
    assert found(replay) == []


def test_orders_that_are_in_flight_do_not_hang(replay):
    for batch in range(20):
        replay.put(orders=tuple(Order(id=f"a/{batch}/{gseq}/1") for gseq in range(5)))
        replay.advance(60)
    assert replay.changes == []


def test_a_saved_log_shows_reservations_that_hang(save):
    steps = ("order detected", "group fetched", "requesting reservation")
    lines = (
        f"I[2025-01-15|11:{minute}:10.110] {step} module=bidengine order=akash1a/{minute}/1/1\n"
        for minute in (20, 34, 52)
        for step in steps
    )
    report = Host(load_config({})).check([save("".join(lines))])
    assert [(f.code, f.severity) for f in report.findings] == [("bid-engine-silent", "warning")]


def test_a_closed_lease_with_a_namespace_is_reported_until_that_goes(replay):
    replay.start_lease("lease1", LEASE)
    replay.start_lease("lease2", make_lease_id(dseq=2))
    change(replay, leases={str(LEASE): make_chain_lease(state="insufficient_funds")})
    replay.advance(599)
    assert found(replay) == []
    replay.advance(1)
    assert "`kubectl delete namespace lease1`" in replay.findings("lease-orphaned")[0].advice
    restart(replay)
    assert not has_closed(replay)
    replay.end_lease("lease1")
    assert found(replay) == []


def test_a_lease_without_a_namespace_needs_a_later_reading_of_the_chain(replay):
    change(replay, leases={str(LEASE): make_chain_lease()})
    replay.advance(3600)
    assert found(replay) == []
    leases = {str(LEASE): make_chain_lease(read_at=replay.now)}
    change(replay, leases=leases)
    assert "--owner akash1tenant --dseq 1000" in replay.findings("lease-without-workload")[0].advice
    restart(replay, leases=leases)
    assert not has_closed(replay)
    replay.start_lease("lease1", LEASE)
    assert found(replay) == []


def unpaid(minutes, **fields):
    lease = make_chain_lease(read_at=START + timedelta(minutes=minutes), withdrawn=7)
    return {str(LEASE): replace(lease, **fields)}


def test_withdrawals_have_stalled_until_the_amount_grows(replay):
    replay.start_lease("lease1", LEASE)
    change(replay, leases=unpaid(130))
    change(replay, leases=unpaid(999, price=Coin(0.00001, "uakt")))
    change(replay, leases=unpaid(999), withdrawal_period=timedelta(0))
    assert replay.changes == []
    change(replay, leases=unpaid(131), withdrawal_period=timedelta(hours=1))
    assert found(replay) == [("withdrawals-stalled", "warning")]
    restart(replay, leases=unpaid(0))
    assert not has_closed(replay)
    change(replay, leases=unpaid(0, withdrawn=8))
    assert found(replay) == []


@pytest.mark.parametrize(
    ("wallet", "severity", "advice"),
    [
        (Wallet(balances={"uakt": 5_250_000}), None, ""),
        (Wallet(balances={"uakt": 5_000_000}), "warning", "5.5 AKT"),
        (Wallet(balances={"uakt": 500_000, "uact": 10**9}), "critical", "10 AKT"),
        (Wallet(balances={"uact": 10**9}, bid_deposit=Coin(5e5, "uact")), "critical", "0.5 AKT"),
        (Wallet(balances={"uakt": 10**9}, bid_deposit=Coin(5e5, "uact")), "critical", "10 ACT"),
    ],
)
def test_the_wallet_must_cover_deposits_and_gas(replay, wallet, severity, advice):
    change(replay, wallet=wallet)
    assert found(replay) == []
    replay.advance(600)
    assert found(replay) == ([("wallet-low", severity)] if severity else [])
    for finding in replay.findings():
        assert f"Send at least {advice} to akash1provider" in finding.advice
        assert finding.impact.blocks_bids == (severity == "critical")
    restart(replay, wallet=wallet)
    assert not has_closed(replay)


@pytest.mark.parametrize(
    ("hours", "severity"), [(169, None), (167, "info"), (0.4, "critical"), (None, "critical")]
)
def test_the_certificate(replay, hours, severity):
    change(replay, certificate_expires_at=hours and START + timedelta(hours=hours))
    assert found(replay) == ([("certificate-expiring", severity)] if severity else [])


def result(number, **fields):
    lost = BidResult(
        order=f"akash1tenant{number % 5}/{number}/1/1",
        height=number,
        at=START,
        won=False,
        our_price=Coin(2600, "uact"),
        winning_price=Coin(2000, "uact"),
        gpus=2,
        gpu_model="h100",
    )
    return replace(lost, **fields)


def test_losing_on_price_adds_up_over_restarts_and_ends_with_a_win(replay):
    change(replay, results=tuple(map(result, range(19))))
    restart(replay, results=(result(18), result(30, gpu_model="a100")))
    assert found(replay) == []
    change(replay, results=(result(19),))
    (finding,) = replay.findings("losing-on-price")
    assert "30% more than the winner, who got 0.588524 ACT an hour" in finding.message
    change(replay, results=(result(20, won=True),))
    assert found(replay) == []


@pytest.mark.parametrize(
    "differs",
    [
        lambda n: {"order": f"akash1spammer/{n}/1/1"},
        lambda n: {"winning_price": Coin(3000 if n % 4 == 0 else 2000, "uact")},
        lambda n: {"gpus": 0, "gpu_model": None},
    ],
    ids=["one tenant", "dearer winners", "no GPUs"],
)
def test_losses_that_say_nothing_of_the_price(replay, differs):
    change(replay, results=tuple(result(n, **differs(n)) for n in range(40)))
    assert replay.changes == []
