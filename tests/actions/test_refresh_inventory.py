"""Telling a push from what orders alone do to `/status`."""

import pytest

from akash_ext import Resources
from akash_ext.actions.refresh_inventory import shows_a_push
from akash_ext.testing import make_inventory, make_node, make_status

INVENTORY, ALL = make_inventory([make_node()]), Resources(cpu=1000, gpu=8)
FREE = make_status(INVENTORY)
RESERVED = make_status(INVENTORY, pending=[ALL])
GHOST = make_status(INVENTORY, ghosts=[ALL])


@pytest.mark.parametrize(
    ("before", "after", "pushed"),
    [
        (GHOST, FREE, True),
        (GHOST, RESERVED, True),
        (FREE, make_status(make_inventory([make_node(gpus=7)])), True),
        (GHOST, GHOST, False),
        (FREE, RESERVED, False),
        (RESERVED, GHOST, False),
    ],
)
def test_only_a_push_adds_capacity(before, after, pushed):
    assert shows_a_push(before, after) == pushed
