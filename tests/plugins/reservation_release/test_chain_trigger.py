"""An order that ends on the chain causes a refresh, unless the log has shown its release."""

import pytest

from akash_ext import ChainOrder, Order, RefreshInventory, Resources
from akash_ext.testing import START, Replay, make_chain, make_inventory, make_node, make_status
from akash_ext_reservation_release import ReservationRelease

ID = "akash1tenant/1/1/1"


@pytest.mark.parametrize(
    ("has_our_bid", "pending", "log", "refreshes"),
    [
        (True, 0, None, 1),
        (False, 1, None, 1),
        (False, 0, None, 0),
        (True, 1, (Order(id=ID, held=True),), 1),
        (True, 1, (Order(id=ID, released_at=START),), 0),
        (False, 1, (), 0),
    ],
)
def test_a_closed_order(has_our_bid, pending, log, refreshes):
    replay = Replay({"reservation-release": ReservationRelease()})
    replay.on(RefreshInventory, lambda _: "worked")
    inventory = make_inventory([node := make_node()])
    status = make_status(inventory, pending=[Resources(gpu=8)] * pending)
    replay.put(node, inventory=inventory, status=status, **{} if log is None else {"orders": log})
    closed = ChainOrder(id=ID, has_our_bid=has_our_bid, ended_at=replay.now)
    replay.put(chain=make_chain(orders=(closed,)))
    replay.advance(120)
    assert len(replay.done(RefreshInventory)) == refreshes
