"""Whatever happens to a node, in whatever order, the messages are true and each story ends."""

import random
from collections import defaultdict

import pytest

from akash_ext import hookimpl
from akash_ext.testing import make_node, make_pod
from tests.alerts.night import VICTIM, WAITING, Listener, Night, short

ALLOWED = ([], ["cordon", "delete-dead-pods"], ["cordon", "restart-inventory"])
_EVICTED = {"namespace": VICTIM, "gpus": 1, "node": "node2", "phase": "Failed", "reason": "Evicted"}


class Doubter(Listener):
    """Holds each message against the facts at the moment at which it is sent."""

    night = None

    @hookimpl
    def announce(self, notice):
        super().announce(notice)
        word, _, title = short(notice.title).partition(": ")
        code, _, name = title.partition(" on ")
        node = self.night.cluster.nodes["node2"]
        if word == "RESOLVED":
            still = (f for f in self.night.findings(code) if (f.node or "") == name)
            assert {each.severity for each in still} <= {"info"}, notice
        said = " ".join(notice.lines)
        assert node.unschedulable or "Cordoned node2;" not in said, notice
        assert not (name and node.held and "Nothing was changed" in said), notice
        assert not notice.lines[0].startswith("node2 is under main")


def events(night):
    def cut_off():
        night.set_source("kubernetes", "unknown")
        night.advance(90)
        night.set_source("kubernetes", "ok")

    def clean():
        night.remove(*[p for p in night._world.pods.in_namespace(VICTIM) if p.phase == "Failed"])

    def uncordon():
        if not night.cluster.nodes["node2"].held:
            night.change_node("node2", unschedulable=False)

    up = {"ready": True, "conditions": make_node().conditions}
    harms = [
        night.lose_card,
        night.shut_down,
        night.restart,
        night.register_gpus,
        cut_off,
        lambda: night.reject(6),
        lambda: night.boot(gpus=0),
        lambda: night.maintenance("node2", 900),
        lambda: night.clear_fault("node2"),
        lambda: night.put(*(make_pod(f"d{n}", ready=False, **_EVICTED) for n in range(12))),
        lambda: night.change_node("node2", ready_since=night.now, **up),
        lambda: night.change_node("node2", unschedulable=True),
        lambda: night.put(WAITING),
    ]
    end_work, place = lambda: night.maintenance("node2", 0), lambda: night.remove(WAITING)
    return harms, [end_work, place, clean, night.boot, lambda: night.wait(30), uncordon]


@pytest.mark.parametrize("seed", range(60))
def test_any_night(seed):
    chance, chat = random.Random(seed), Doubter()
    chat.night = night = Night(["publish-event", *chance.choice(ALLOWED)], chat=chat)
    harms, cures = events(night)
    for event in chance.choices(harms + cures, k=chance.randint(3, 9)):
        event()
        night.wait(chance.choice([0, 3, 30, 200, 700]))
    for cure in cures:
        cure()
    night.wait(900)
    night.wait(3000)

    assert {each.incident.severity for each in night.incidents.open} <= {"info"}
    assert len({notice.id for notice in chat.notices}) == len(chat.notices)
    stories = defaultdict(list)
    for notice in chat.notices:
        stories[notice.id.partition("/")[0]].append(notice)
    said = " ".join(line for notice in chat.notices for line in notice.lines[-1:])
    for first, *_, last in (each + each[-1:] for each in stories.values()):
        assert last.is_end or short(last.title).partition(": ")[2] in said, chat.titles
        assert not first.is_end or "maintenance" in first.title, chat.titles
    period = night.period()
    assert all(each.closed_at for each in period.incidents)
    hours = (period.until - period.counted_since).total_seconds() / 3600
    assert period.gpu_hours.total == pytest.approx(40 * hours)
