"""The stand-ins answer and log as the real programs did."""

import re

import pytest

from tests.records import story
from tests.records.compare import comparable
from tests.rig import eventually, objects

SPAMMER = "akash1spammer"
_ORDER_LINE = re.compile(r"(?:\]|M) (?:DBG |INF |ERR )?([^=]+?)(?: +\S+=.*)?[ .]order=")


class Site:
    def __init__(self, rig, provider):
        self._rig, self._provider = rig, provider
        self.bid = provider.order

    def time_out(self, order):
        order.time_out()

    def refused(self, **resources):
        self._provider.order(SPAMMER, **resources)

    def deploy(self, **resources):
        return self._provider.order(**resources).win()

    def restart_operator(self):
        operator, restarts = self._provider.operator, self._provider.operator.restarts
        (pod,) = self._rig.api.list("pods", labels="app.kubernetes.io/name=inventory")
        self._rig.api.delete(pod)
        eventually(lambda: operator.restarts > restarts)
        operator.settle()


def order_messages(lines):
    plain = (re.sub(r"\x1b\[\d+m", "", line) for line in lines)
    return [found[1] for found in map(_ORDER_LINE.search, plain) if found]


@pytest.mark.parametrize("version", story.versions())
def test_the_story_gives_the_recorded_answers_and_log(rig, version):
    story.set_up(rig)
    provider = rig.start_provider(version, price_script=lambda owner, _: owner != SPAMMER)
    recorded = story.recorded_answers(version)

    for step in story.steps(rig, Site(rig, provider)):
        provider.operator.settle()
        answers = comparable(provider.status(), provider.operator.document())
        assert answers == comparable(**recorded.pop(step)), step

    assert recorded == {}
    logged = rig.kubelet.logs.lines(objects.SERVICES_NAMESPACE, objects.PROVIDER_POD)
    real = order_messages(story.recorded_log(version).decode().splitlines())
    assert "unreserve capacity complete" in real
    assert order_messages(logged) == real
