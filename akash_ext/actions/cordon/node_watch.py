"""In-memory state of a node that has or should have our cordon or taint, and when to remove it."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, field

from akash_ext.actions.cordon.rules import stranded_pods
from akash_ext.actions.cordon.temporary_uncordon import Kind, UncordonTests, WaitingPods
from akash_ext.api.facts import Hold, Node, Pod
from akash_ext.api.findings import Cordon
from akash_ext.clock import earliest
from akash_ext.hooks.tracker import Progress


class Demand(Struct, frozen=True):
    """The pods that the scheduler cannot place."""

    lease_pods: Sequence[Pod]
    system_pods: Sequence[Pod]
    fleet_wide: bool
    """More cordons are requested than the cap allows, so the cause may not be in the nodes."""


class Uncordon(Struct, frozen=True):
    """Why a node must be uncordoned although a finding requests a cordon."""

    reason: str
    is_test: bool = False


class NodeWatch(Struct):
    uid: str
    was_asked: bool = False
    is_changing: bool = False
    last_seen: Hold | None = None
    removed: Hold | None = None
    """The latest cordon or taint that we have begun to remove."""
    inherited: Hold | None = None
    """A cordon or taint that was found along with damaged state. It counts as a suspected fault."""
    noted_overruled: bool = False
    idle_with: Node | None = None
    """The node as last seen, if it needs nothing before `next_due`."""
    next_due: datetime | None = None
    boot_id: str | None = None
    """The boot in which the node was last evaluated."""
    attempts: dict[str, Progress] = {}
    """The last failed attempt by step, so that a wait for budget never delays an uncordon."""
    waiting: WaitingPods = field(default_factory=WaitingPods)
    tests: UncordonTests = field(default_factory=UncordonTests)
    _daemons: set[tuple[str, str | None]] = set()

    @property
    def not_removed_by_us(self) -> Hold | None:
        seen, removed = self.last_seen, self.removed
        return None if seen and removed and seen.since == removed.since else seen

    def is_idle(self, node: Node, now: datetime) -> bool:
        return node is self.idle_with and not (self.next_due and self.next_due <= now)

    def uncordon(
        self, node: Node, asks: list[Cordon], evaluated: bool, demand: Demand, now: datetime
    ) -> Uncordon | None:
        """Returns why to uncordon the node, if at all.

        `evaluated`: `asks` reflect current facts.
        """
        kind, insisted = self._test_kind(asks), any(ask.insist for ask in asks)
        lease_pods = [] if insisted else stranded_pods(node, demand.lease_pods)
        system = filter(self._is_kept_off, demand.system_pods)
        could_run = [pod for pod in stranded_pods(node, system) if not pod.requests.gpu]
        against = self._against_gpus(node, asks, evaluated)
        could_run += [pod for pod in lease_pods if not against or not pod.requests.gpu]
        doubted = demand.fleet_wide or all(ask.suspected for ask in against)
        might_run = [pod for pod in lease_pods if pod.requests.gpu] if against and doubted else []

        awaited = self._lacks_a_daemon(node) or bool(might_run)
        self.tests.note_evidence({ask.reason for ask in asks if not ask.suspected})
        self.tests.begin_if_due(node, kind, awaited=awaited, now=now)
        tried = might_run if self.tests.is_on else []
        pod = self.waiting.needing_uncordon(node, [*could_run, *tried], now)
        self.tests.end_if_over(node, kind, pod_coming=pod is not None, now=now)
        if tried and not self.tests.is_on:
            pod = self.waiting.needing_uncordon(node, could_run, now)
        self.next_due = earliest(self.waiting.next_due, self.tests.next_due)
        if self.tests.is_on:
            return Uncordon("it is uncordoned temporarily, to test it", is_test=True)
        return Uncordon(f"the pod {pod.namespace}/{pod.name} fits nowhere else") if pod else None

    @property
    def _is_tainted(self) -> bool:
        return self.last_seen is not None and self.last_seen.kind == "taint"

    def _is_kept_off(self, pod: Pod) -> bool:
        if self._is_tainted:
            return not pod.tolerates_hold
        return not (pod.tolerates_cordon or _is_daemon(pod))

    def _test_kind(self, asks: list[Cordon]) -> Kind:
        if asks and all(ask.suspected and not ask.insist for ask in asks):
            return "until-rejection"
        return "short" if self._is_tainted else "if-awaited"

    def _against_gpus(self, node: Node, asks: list[Cordon], evaluated: bool) -> list[Cordon]:
        """Returns the requests that say that no GPU pod could start on the node."""
        if evaluated or self.boot_id is None:
            self.boot_id = node.boot_id
        hold = node.hold or self.removed
        was_down = hold and node.ready_since and node.ready_since > hold.since
        if not evaluated and (was_down or node.boot_id != self.boot_id):
            # The node may have rebooted, so only a new evaluation can say that.
            return []
        unknown = [] if asks else [Cordon(reason="", gpus_unusable=True)]
        return [ask for ask in asks if ask.gpus_unusable] + unknown

    def _lacks_a_daemon(self, node: Node) -> bool:
        """A taint keeps a DaemonSet from even making its pod, so nothing shows as waiting."""
        running = {(p.namespace, p.controller_name) for p in node.other_pods if _is_daemon(p)}
        self._daemons = self._daemons | running if node.held and self._is_tainted else running
        return self._daemons != running


def _is_daemon(pod: Pod) -> bool:
    return pod.controller_kind == "DaemonSet"
