"""The chain's reader on a real node's recorded replies."""

import json
from contextlib import closing
from datetime import datetime

import pytest

from tests.records import chain_replies
from tests.rig.web import Server


@pytest.mark.parametrize("name", ["0.10.5.json"])
def test_the_facts_of_the_scenario_are_read(name):
    record = json.loads((chain_replies.FOLDER / name).read_text())
    replies = record["replies"]
    now = datetime.fromisoformat(replies["/status"]["result"]["sync_info"]["latest_block_time"])

    def answer(exchange):
        """A query is answered only if it has the very bytes that the real node understood."""
        is_other = exchange.route == "/block_results" and exchange.path not in replies
        exchange.reply(replies[chain_replies.EMPTY_BLOCK if is_other else exchange.path])

    with closing(Server(answer)) as node:
        world = chain_replies.read(node.url, record["accounts"], lambda: now)
    chain_replies.assert_the_scenario(world, record["accounts"])
