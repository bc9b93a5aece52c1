"""What is kept in RAM about a node that is held, or asked to be, and when it must be open."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from akash_ext.actions.cordon.rules import stranded_pods
from akash_ext.actions.cordon.temporary_uncordon import Kind, Trials, WaitingPods
from akash_ext.api.facts import Hold, Node, Pod
from akash_ext.api.findings import Cordon
from akash_ext.clock import earliest
from akash_ext.hooks.tracker import Progress


@dataclass(frozen=True)
class Demand:
    """What waits for a place in the cluster."""

    lease_pods: Sequence[Pod]
    system_pods: Sequence[Pod]
    fleet_wide: bool
    """More nodes are asked to be closed than the cap allows, so the cause may be none of them."""


@dataclass(frozen=True)
class Opening:
    """Why a node must be open although it is asked to be closed."""

    reason: str
    is_trial: bool = False


@dataclass
class NodeWatch:
    uid: str
    was_asked: bool = False
    is_changing: bool = False
    last_seen: Hold | None = None
    lifted: Hold | None = None
    """The latest that we have set out to lift."""
    inherited: Hold | None = None
    """One that we found together with damaged state. It speaks for itself, as a suspicion."""
    noted_overruled: bool = False
    at_rest_with: Node | None = None
    """The node as last seen, if that called for nothing before `next_due`."""
    next_due: datetime | None = None
    boot_id: str | None = None
    """Of the boot in which it was last judged."""
    attempts: dict[str, Progress] = field(default_factory=dict)
    """The latest that did not succeed, by step: a wait for budget must never delay a lift."""
    waiting: WaitingPods = field(default_factory=WaitingPods)
    trials: Trials = field(default_factory=Trials)
    _daemons: set[tuple[str, str | None]] = field(default_factory=set)

    @property
    def not_lifted_by_us(self) -> Hold | None:
        seen, lifted = self.last_seen, self.lifted
        return None if seen and lifted and seen.since == lifted.since else seen

    def is_at_rest(self, node: Node, now: datetime) -> bool:
        return node is self.at_rest_with and not (self.next_due and self.next_due <= now)

    def opening(
        self, node: Node, asks: list[Cordon], judged: bool, demand: Demand, now: datetime
    ) -> Opening | None:
        """`judged`: `asks` are as of the present facts."""
        kind, insisted = self._trial_kind(asks), any(ask.insist for ask in asks)
        lease_pods = [] if insisted else stranded_pods(node, demand.lease_pods)
        system = filter(self._is_kept_off, demand.system_pods)
        could_run = [pod for pod in stranded_pods(node, system) if not pod.requests.gpu]
        against = self._against_gpus(node, asks, judged)
        could_run += [pod for pod in lease_pods if not against or not pod.requests.gpu]
        doubted = demand.fleet_wide or all(ask.suspected for ask in against)
        might_run = [pod for pod in lease_pods if pod.requests.gpu] if against and doubted else []

        awaited = self._lacks_a_daemon(node) or bool(might_run)
        self.trials.note_evidence({ask.reason for ask in asks if not ask.suspected})
        self.trials.begin_if_due(node, kind, awaited=awaited, now=now)
        tried = might_run if self.trials.is_on else []
        pod = self.waiting.keeping_open(node, [*could_run, *tried], now)
        self.trials.end_if_over(node, kind, pod_coming=pod is not None, now=now)
        if tried and not self.trials.is_on:
            pod = self.waiting.keeping_open(node, could_run, now)
        self.next_due = earliest(self.waiting.next_due, self.trials.next_due)
        if self.trials.is_on:
            return Opening("it is opened on trial", is_trial=True)
        return Opening(f"the pod {pod.namespace}/{pod.name} fits nowhere else") if pod else None

    @property
    def _is_tainted(self) -> bool:
        return self.last_seen is not None and self.last_seen.kind == "taint"

    def _is_kept_off(self, pod: Pod) -> bool:
        """A DaemonSet's pods ignore a cordon, and some pods tolerate every taint."""
        return not (pod.tolerates_hold if self._is_tainted else _is_daemon(pod))

    def _trial_kind(self, asks: list[Cordon]) -> Kind:
        if asks and all(ask.suspected and not ask.insist for ask in asks):
            return "until-rejection"
        return "short" if self._is_tainted else "if-awaited"

    def _against_gpus(self, node: Node, asks: list[Cordon], judged: bool) -> list[Cordon]:
        """Those that say that no GPU pod could start."""
        if judged or self.boot_id is None:
            self.boot_id = node.boot_id
        hold = node.hold or self.lifted
        was_down = hold and node.ready_since and node.ready_since > hold.since
        if not judged and (was_down or node.boot_id != self.boot_id):
            # It may have rebooted, so only a fresh judgement can say that.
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
