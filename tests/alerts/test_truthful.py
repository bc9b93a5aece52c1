"""Whatever fails, restarts or cannot be reached, every surface tells the same true story.

`Site` knows which faults stand, and plays Kubernetes, the inventory operator and the provider.
"""

from datetime import timedelta

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, GpuEvent, Resources, Unavailable, hookimpl
from akash_ext.cli.status import stored_standing
from akash_ext.testing import Replay, make_inventory, make_node, make_pod, make_status
from akash_ext.web.metrics import gpus_metric
from akash_ext.web.page.overview import totals
from tests.alerts.night import short
from tests.project.sources import built_ins

NODES = ["node1", "node2", "node3", "node4"]
CARDS = tuple(GpuCard(pci=f"0000:a{number}:00") for number in range(8))
# The codes that may be called resolved only while their node has none of these faults.
FAULTS_BEHIND = {
    "gpu-fault": {"card", "down", "plugin"},
    "node-down": {"down", "plugin"},
    "gpus-not-allocatable": {"plugin", "down"},
    "node-missing": {"missed", "down"},
    "gpu-info-missing": {"models", "missed", "down"},
    "gpu-model-unknown": {"models", "missed", "down"},
}


class Site(Replay):
    def __init__(self, allow):
        self.faults, self.boots = {name: set() for name in NODES}, 0
        self.provider, self.leaked, self.reserved = "up", 0, 0
        self.notices, self.lies, self.judged, self.chat_is_down = [], [], set(), False
        site = self

        class Chat:
            @hookimpl
            def announce(self, notice):
                site.judge(notice)

        super().__init__({**built_ins(), "chat": Chat()}, allow=allow)
        agent = AgentReport(boot_id="boot-1", cards=CARDS)
        self.put(*(make_node(name, agent=agent) for name in NODES), make_pod(gpus=2))
        self.play()

    def judge(self, notice):
        """Holds a message against the faults at the moment of the first attempt to send it."""
        code, _, place = short(notice.title).partition(": ")[2].partition(" on ")
        if notice.is_resolved and notice.at == self.now and notice.id not in self.judged:
            stands = self.faults.get(place, set()) & FAULTS_BEHIND.get(code, set())
            if stands or (code == "provider-down" and self.provider == "down"):
                self.lies.append(notice)
        self.judged.add(notice.id)
        if self.chat_is_down:
            raise Unavailable("the chat is down")
        self.notices.append(notice)

    def _settle(self):
        try:
            super()._settle()
        except RuntimeError as error:
            if "the chat is down" not in str(error):
                raise
            self._loop.turn()

    def show(self, name, *, boots=False):
        """Changes the node to what Kubernetes and its agent would show."""
        faults, node = self.faults[name], self.cluster.nodes[name]
        self.boots += boots
        boot_id, is_ready = f"new-{self.boots}" if boots else node.boot_id, "down" not in faults
        lost = (GpuEvent(kind="xid", code=79, pci=CARDS[0].pci),) if "card" in faults else ()
        size = make_node(gpus=0 if "plugin" in faults else 8).allocatable
        fresh = replace(
            node,
            ready=is_ready,
            ready_since=self.now if boots or is_ready != node.ready else node.ready_since,
            conditions={"Ready": str(is_ready)},
            boot_id=boot_id,
            allocatable=size,
            agent=AgentReport(boot_id=boot_id, cards=CARDS, events=lost),
        )
        self._world.put_node(fresh)
        self._world.put_report(name, fresh.agent)
        self.play()

    def play(self):
        """Has the inventory operator and the provider follow, also any cordon that results."""
        for _ in range(3):
            nodes = self._world.current_nodes().values()
            inventory = make_inventory(n for n in nodes if "missed" not in self.faults[n.name])
            counted = tuple(
                replace(each, gpu_models=()) if "models" in self.faults[each.name] else each
                for each in inventory.nodes
            )
            inventory, one = replace(inventory, nodes=counted), Resources(gpu=1)
            self.offer = make_status(inventory, [one] * self.reserved, [one] * self.leaked)
            pod = make_pod("akash-provider-0", service="", ready=self.provider != "down")
            self._world.update(inventory=inventory, provider_pod=pod)
            self._world.set_source("inventory", "ok")
            if self.provider == "up":
                self._world.update(status=self.offer)
            answers = self.provider == "up" and self.offer.nodes
            self._world.set_source("provider", "ok" if answers else "unknown")
            self._settle()

    @property
    def would_bid_with(self):
        usable = (each for each in self.offer.nodes if "models" not in self.faults[each.name])
        return sum(each.available.gpu for each in usable) if self.provider == "up" else 0


class Truthful(RuleBasedStateMachine):
    @initialize(allow=st.sampled_from([(), ("cordon",)]))
    def start(self, allow):
        self.site = Site(allow)

    @rule(
        name=st.sampled_from(NODES),
        fault=st.sampled_from(["card", "down", "plugin", "missed", "models"]),
    )
    def fails(self, name, fault):
        self.site.faults[name].add(fault)
        self.site.show(name)

    @rule(name=st.sampled_from(NODES), fault=st.sampled_from(["plugin", "missed", "models"]))
    def recovers(self, name, fault):
        self.site.faults[name].discard(fault)
        self.site.show(name)

    @rule(name=st.sampled_from(NODES), with_gpus=st.booleans())
    def reboots(self, name, with_gpus):
        self.site.faults[name] -= {"card", "down", "plugin"}
        self.site.faults[name] |= set() if with_gpus else {"plugin"}
        self.site.show(name, boots=True)

    @rule(
        state=st.sampled_from(["up", "up", "down", "hung"]),
        leaked=st.sampled_from([0, 0, 3]),
        reserved=st.sampled_from([0, 5]),
    )
    def provider_changes(self, state, leaked, reserved):
        self.site.provider, self.site.leaked, self.site.reserved = state, leaked, reserved
        self.site.play()

    @rule(seconds=st.sampled_from([3, 20, 70, 400, 1000]))
    def time_passes(self, seconds):
        self.site.advance(seconds)
        self.site.play()

    @rule(is_clean=st.booleans(), seconds=st.sampled_from([0, 200]), is_slow=st.booleans())
    def restarts(self, is_clean, seconds, is_slow):
        site = self.site
        if is_clean:
            site._loop.hand_over()
        site.now += timedelta(seconds=seconds)
        for source in ("provider", "inventory") if is_slow else ():
            site._world.set_source(source, "unknown")
        site._world.update(**{"status": None, "inventory": None} if is_slow else {})
        site.restart()
        site.play()

    @rule()
    def kubernetes_is_away(self):
        self.site.set_source("kubernetes", "unknown")
        self.site.advance(90)
        self.site.set_source("kubernetes", "ok")
        self.site.play()

    @rule(is_down=st.booleans())
    def chat_changes(self, is_down):
        self.site.chat_is_down = is_down

    @precondition(lambda self: any("card" in each for each in self.site.faults.values()))
    @rule()
    def a_lost_card_is_reported_once_the_chat_is_back(self):
        self.site.chat_is_down = False
        for _ in range(2):
            self.site.advance(31)
        assert any(each.is_urgent for each in self.site.notices)

    @invariant()
    def the_gpus_add_up_and_those_for_rent_get_bids(self):
        gpus = self.site._loop.reporting.gpus
        assert (gpus.total, gpus.leased) == (32, 2)
        assert gpus.for_rent <= self.site.would_bid_with
        if not any(each.impact.blocks_bids for each in self.site.findings()):
            assert gpus.for_rent == self.site.would_bid_with

    @invariant()
    def nothing_is_called_well_while_a_fault_stands(self):
        site = self.site
        tone, words = site._loop.reporting.standing().headline([], [])
        is_faulty = any(site.faults.values()) or site.provider != "up" or site.leaked
        assert not (is_faulty and tone == "ok"), words
        assert site.lies == []

    @invariant()
    def every_surface_agrees(self):
        site, reporting = self.site, self.site._loop.reporting
        page, live = totals(reporting, site.now), reporting.standing()
        status = stored_standing(site._store, site._world, site._loop.hooks.expected_gpus)
        assert page.gpus == status.account.total
        assert status.headline([], []) == live.headline([], [])
        assert [each.id for each in status.needing_a_person] == [
            each.id for each in live.needing_a_person
        ]
        for state, count in page.gpus.by_state.items():
            samples = gpus_metric(reporting.gpus).samples
            assert count == sum(
                s.value for s in samples if s.labels["state"] == state.replace(" ", "-")
            )

        period = page.period
        hours = (period.until - period.counted_since).total_seconds() / 3600
        assert period.gpu_hours.total == pytest.approx(32 * hours)
        charged = sum(each.gpu_hours for each in period.incidents)
        assert charged <= period.gpu_hours.lost + period.gpu_hours.unknown + 1e-6


TestTruthful = Truthful.TestCase
TestTruthful.settings = settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
    max_examples=120,
    stateful_step_count=25,
)
