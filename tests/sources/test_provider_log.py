"""Reading saved provider logs."""

import tracemalloc
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from akash_ext import Resources
from akash_ext.offline.blocks import Block
from akash_ext.offline.program_logs import is_provider_log
from akash_ext.sources.provider import saved_log as provider_log
from akash_ext.sources.provider.log_formats import in_earlier_format
from akash_ext.sources.provider.log_lines import uncoloured
from akash_ext.sources.provider.saved_log import read_provider_log
from tests.sources.provider_logs import ENDINGS, OWNER, RESOURCE, STYLES, Log, busy_log

A, B = f"{OWNER}/1/1/1", f"{OWNER}/2/1/1"
EVERY_FORMAT = pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
ANY_STYLE = st.sampled_from(list(STYLES.values()))


def orders_in(blocks):
    return read_provider_log(blocks)[0]


def in_blocks(lines, size):
    for start in range(0, len(lines), size):
        yield "".join(f"{line}\n" for line in lines[start : start + size]).encode()


@EVERY_FORMAT
@pytest.mark.parametrize("prefix", ["", "[pod/akash-provider-0/provider] "])
@pytest.mark.parametrize("outcome", [*ENDINGS, "won"])
def test_an_order_from_reservation_to_outcome(style, prefix, outcome):
    log = Log(**style)
    log.reserve(A)
    log.bid(A)
    log.end(A, outcome)
    stamp = "2026-03-02T11:00:{:02}.250000000+02:00".format
    text = "\n".join(f"{prefix}{stamp(n)} {line}" for n, line in enumerate(log.lines)).encode()

    (order,) = orders_in([text])

    assert is_provider_log(Block("log", 1, in_earlier_format(b"\n" + uncoloured(text))))
    assert (order.id, order.owner, order.outcome) == (A, OWNER, outcome)
    assert order.total == Resources(cpu=8000, gpu=2, memory=16 * 2**30, storage=2 * 2**30)
    assert order.reserved_at == datetime(2026, 3, 2, 9, 0, 4, 250000, UTC)
    assert [order.bid_at.second, order.ended_at.second] == [6, 7]
    assert order.held == (outcome == "won")
    assert order.held or order.released_at.second == 13


@EVERY_FORMAT
def test_without_timestamps_only_the_format_of_v0_10_has_no_times(style):
    log = Log(**style)
    log.decline(A)
    log.reserve(B)

    declined, held = orders_in([log.text])

    assert (declined.outcome, declined.held, held.outcome) == ("declined", False, "open")
    assert held.held
    assert (held.reserved_at is None) == (style == STYLES["v0.10"])


def test_ram_volumes_are_memory_and_persistent_ones_are_not_on_the_node():
    def volume(size, **traits):
        attributes = [{"key": key, "value": value} for key, value in traits.items()]
        return {"size": {"val": str(size)}, "attributes": attributes}

    volumes = [volume(1), volume(10, **{"class": "ram"}), volume(100, persistent="true")]
    log = Log(colour=False)
    log.reserve(A, {"storage": volumes, "gpu": None})

    (order,) = orders_in([log.text])
    assert order.total == Resources(memory=20, storage=2)


@EVERY_FORMAT
def test_a_restart_drops_reservations_and_catching_up_makes_them_anew(style):
    log = Log(**style)
    log.reserve(A)
    log.reserve(B)
    log.restart()
    log.reserve(B)

    seen = [(order.id, order.outcome, order.held) for order in orders_in([log.text])]
    assert seen == [(A, "closed", False), (B, "open", True)]


@pytest.mark.parametrize(
    "text", [b"", b"[ 12.3] NVRM: Xid (PCI:0000:3b:00): 79", b'{"order": "order closed"}']
)
def test_other_text_is_no_provider_log(text):
    assert not is_provider_log(Block("log", 1, b"\n" + text))


def forgeries():
    for style in STYLES.values():
        log = Log(**style)
        log.end(A, "closed")
        log.restart()
        yield from log.lines
    yield from (f"order={A}", f"unreserve capacity complete order={A}", "\n", "\r", '"', "\\", " ")


@settings(max_examples=250, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(list(forgeries())), max_size=5), ANY_STYLE, st.booleans())
def test_text_from_a_tenant_cannot_end_another_order(pieces, style, skimmed):
    log, forged = Log(**style), "".join(pieces) + " "
    log.reserve(A)
    log.reserve(B, RESOURCE | {"storage": [{"name": forged}]})
    log.say("error calculating price", level="E", err=forged, order=B)
    log.release(B)
    for number in range(100):
        log.decline(f"{OWNER}/{100 + number}/1/1")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(provider_log, "FULLY_READ_BYTES", 1 if skimmed else 2**24)
        orders = {order.id: order for order in orders_in(in_blocks(log.lines, 250))}

    assert (orders[A].outcome, orders[A].held) == ("open", True)
    assert B not in orders if skimmed else orders[B].outcome == "declined"


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.data(), ANY_STYLE)
def test_damaged_lines_raise_nothing_and_spoil_no_other(data, style):
    log = Log(**style)
    log.reserve(B)
    log.end(B, "lost")
    text = log.text
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2)))
    damaged = text[:start] + data.draw(st.binary(max_size=8)) + text[end:]
    log.lines.clear()
    log.reserve(A)

    orders = orders_in([damaged + b"\n", log.text])

    assert (orders[-1].id, orders[-1].held, orders[-1].total.gpu) == (A, True, 2)


@EVERY_FORMAT
@pytest.mark.parametrize("lines_a_block", [130, 700, 3000])
def test_skimming_finds_what_reading_every_line_does(monkeypatch, style, lines_a_block):
    log, (stuck, *_), _ = busy_log(100, checks=0, **style)
    log.restart()
    log.reserve(stuck)
    later, bids, leases = busy_log(900, checks=0, win_share=0.3, **style)
    log.lines += [line.replace("/20000", "/30000") for line in later.lines]
    log.say("order closed", order=stuck)
    for number in range(700):
        log.decline(f"{OWNER}/{number}/1/1")
    monkeypatch.setattr(
        "akash_ext.sources.provider.orders.OrderLedger.__init__.__defaults__", (10**6,)
    )
    every = set(orders_in(in_blocks(log.lines, lines_a_block)))

    monkeypatch.setattr(provider_log, "FULLY_READ_BYTES", 2**16)
    skimmed = set(orders_in(in_blocks(log.lines, lines_a_block)))

    held = {order for order in skimmed if order.held}
    assert len(held) == 1 + len(bids) + len(leases)
    assert len(skimmed) < len(every)
    assert {(o.id, o.outcome, o.reserved_at) for o in held} == {
        (o.id, o.outcome, o.reserved_at) for o in every if o.held
    }
    assert skimmed <= every


def test_an_order_far_back_in_a_quiet_log_is_listed_and_memory_stays_flat():
    log, noise = Log(colour=False), Log(colour=False)
    log.reserve(A)
    log.end(A, "timeout")
    noise.chatter(2000)

    def blocks():
        yield log.text
        text = noise.text
        yield from (text + b"\n" for _ in range(100))

    tracemalloc.start()
    (order,) = orders_in(blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert order.outcome == "timeout"
    assert peak < 10 * 2**20


def test_the_ledger_is_bounded():
    log = Log(colour=False)
    for number in range(5100):
        log.say("Reservation fulfilled", order=f"{OWNER}/{number}/1/1")
        log.say("declined to bid", order=f"{OWNER}/{number}/2/1")

    held = [order.held for order in orders_in([log.text])]
    assert (held.count(True), held.count(False)) == (5000, 1000)
