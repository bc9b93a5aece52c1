"""The one account of the GPUs. Each is leased, reserved, for rent, unavailable or unknown.

"For rent" means that the provider would bid with the GPU now. The page, alerts, commands and
metrics only show what `GpuAccount` has decided.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from akash_ext.api.facts import Cluster, InventoryNode, Node, OfferedNode
from akash_ext.api.findings import Finding
from akash_ext.api.helpers import counted


class Gpus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Counts of GPUs, or sums of them over time."""

    leased: float = 0
    reserved: float = 0
    """Set aside by the provider for a bid, or for a lease that has yet to start."""
    for_rent: float = field(default=0, name="on_sale")
    unavailable: Mapping[str, float] = field(default_factory=dict, name="off_sale")
    """By cause: a key of `OBSTACLES` or, in stored sums, the code of the node's incident."""
    unknown: float = 0

    @property
    def lost(self) -> float:
        return sum(self.unavailable.values())

    @property
    def by_state(self) -> dict[str, float]:
        return {
            "leased": self.leased,
            "reserved": self.reserved,
            "for rent": self.for_rent,
            "unavailable": self.lost,
            "unknown": self.unknown,
        }

    @property
    def total(self) -> float:
        return sum(self.by_state.values())

    def times(self, factor: float) -> "Gpus":
        return Gpus(
            leased=self.leased * factor,
            reserved=self.reserved * factor,
            for_rent=self.for_rent * factor,
            unavailable={cause: count * factor for cause, count in self.unavailable.items()},
            unknown=self.unknown * factor,
        )

    def __str__(self) -> str:
        """As in "3 leased, 5 for rent"."""
        return ", ".join(f"{count:,.0f} {state}" for state, count in self.by_state.items() if count)


def combined(parts: Iterable[Gpus]) -> Gpus:
    leased = reserved = for_rent = unknown = 0.0
    unavailable: dict[str, float] = {}
    for each in parts:
        leased, reserved = leased + each.leased, reserved + each.reserved
        for_rent, unknown = for_rent + each.for_rent, unknown + each.unknown
        for cause, count in each.unavailable.items():
            unavailable[cause] = unavailable.get(cause, 0) + count
    return Gpus(
        leased=leased,
        reserved=reserved,
        for_rent=for_rent,
        unavailable=unavailable,
        unknown=unknown,
    )


NODE, PROVIDER, LEAK = "node", "/provider", "/leak"
"""Whose incident bears the cost of an obstacle. No node can have the last two as its name."""


class Obstacle(NamedTuple):
    text: str
    step: str
    """May name `{node}`, `{namespace}`, `{provider}` and `{operator}`."""
    charged_to: str | None = NODE
    spares_node: bool = False
    """A node with this obstacle has been seen to work."""


_RESTART_OPERATOR = "`kubectl -n {namespace} rollout restart deployment/{operator}`"
OBSTACLES = {
    "not-ready": Obstacle("the node is not Ready", "Run `kubectl describe node {node}`."),
    "cordoned": Obstacle(
        "the node is cordoned", "Once the node is fit for leases, run `kubectl uncordon {node}`."
    ),
    "not-allocatable": Obstacle(
        "the device plugin does not offer them to Kubernetes",
        "Run `nvidia-smi` on {node}, and read the log of its device plugin. If cards were taken "
        "out on purpose, run `akash-ext clear-fault {node}`.",
    ),
    "not-offered": Obstacle(
        "the inventory operator does not offer them",
        f"Run `akash-ext check` for the cause. If it names none, run {_RESTART_OPERATOR}.",
    ),
    "model-unknown": Obstacle(
        "the inventory operator does not know their model", f"Run {_RESTART_OPERATOR}."
    ),
    "bids-refused": Obstacle("the bid screen refuses orders for them", "Run `akash-ext check`."),
    "provider-not-running": Obstacle(
        "the provider is not running",
        "Run `kubectl -n {namespace} describe statefulset/{provider} pod/{provider}-0`.",
        PROVIDER,
    ),
    "no-inventory": Obstacle(
        "the provider lists no nodes",
        "Run `kubectl -n {namespace} logs deployment/{operator}`.",
        PROVIDER,
    ),
    "not-bidding": Obstacle(
        "the provider cannot place bids", "Run `akash-ext check`.", PROVIDER, spares_node=True
    ),
    "closed-orders": Obstacle(
        "the provider has not taken them back from closed orders",
        f"Unless refresh-inventory is allowed and does it in a moment, run {_RESTART_OPERATOR}.",
        LEAK,
        spares_node=True,
    ),
    "other-workloads": Obstacle(
        "pods outside any lease use them",
        "See which with `kubectl describe node {node}`.",
        None,
        spares_node=True,
    ),
    "node-full": Obstacle(
        "the node has no CPU or memory left for a lease",
        "See what uses them with `kubectl describe node {node}`.",
        None,
        spares_node=True,
    ),
}


def step_against(obstacle: str, node: str, cluster: Cluster) -> str:
    step = OBSTACLES[obstacle].step.format(
        node=node,
        namespace=cluster.provider_namespace,
        provider=cluster.provider_name,
        operator=cluster.inventory_name,
    )
    agent = cluster.nodes[node].agent if node in cluster.nodes else None
    return agent.adapt_commands(step) if agent else step


def unavailable_text(gpus: Gpus) -> str:
    """As in "5 GPUs are unavailable: the node is cordoned". Empty if none is."""
    causes = sorted(gpus.unavailable.items(), key=lambda item: -item[1])
    if not causes:
        return ""
    why = OBSTACLES[causes[0][0]].text
    if len(causes) > 1:
        why = "; ".join(f"{count:.0f} because {OBSTACLES[cause].text}" for cause, count in causes)
    return f"{gpus_are(gpus.lost)} unavailable: {why}"


def gpus_are(count: float, noun: str = "GPU") -> str:
    return f"{counted(int(count), noun)} {'is' if count == 1 else 'are'}"


class _Offer(NamedTuple):
    """What Akash's side says about one node."""

    counted: InventoryNode | bool
    """The inventory operator's entry. `False` if it has none, and `True` if that is not known."""
    offered: OfferedNode | bool
    """The same for `/status`."""
    stoppage: str
    """An obstacle that the whole provider has, or `unknown`."""
    refusal: str
    """An obstacle that lies in the bidding."""


class GpuAccount:
    """The GPUs of every node, recomputed only for changed nodes. Safe to read from any thread."""

    def __init__(self) -> None:
        self.by_node: Mapping[str, Gpus] = {}
        self.total = Gpus()
        self._seen: object = None
        self._findings: tuple[Finding, ...] = ()
        self._blocked: set[str | None] = set()
        self._unreserved: dict[str, tuple[Node, object, Gpus, int]] = {}
        self._logged: object = None
        self._logged_at: datetime | None = None

    def update(
        self,
        cluster: Cluster,
        now: datetime,
        findings: tuple[Finding, ...] = (),
        expected: Mapping[str, int] | None = None,
    ) -> set[str]:
        """Returns the nodes whose facts or GPUs have changed. `expected` overrides their sizes."""
        # The tracker returns the same tuple until a finding changes.
        if findings is not self._findings:
            self._findings = findings
            self._blocked = {each.node for each in findings if each.impact.blocks_bids}
        expected, logged = expected or {}, self._newer_log_figures(cluster, now)
        stoppage, sources = _stoppage(cluster), cluster.sources.get("inventory")
        # Comparing is cheap, since an unchanged fact is the same object.
        facts = (cluster.inventory, cluster.status, sources, cluster.nodes)
        if (seen := (stoppage, self._blocked, expected, logged, *facts)) == self._seen:
            return set()
        self._seen, before, changed = seen, self._unreserved, set()
        self._unreserved = {}
        for name, offer in _offers(cluster, stoppage, self._blocked).items():
            node, basis, known = cluster.nodes[name], (offer, expected.get(name)), before.get(name)
            if not known or known[0] is not node or known[1] != basis:
                known = node, basis, *_before_reservations(node, *basis)
                changed.add(name)
            self._unreserved[name] = known
        by_node = self._with_reservations(cluster, logged)
        changed.update(name for name, gpus in self.by_node.items() if by_node.get(name) != gpus)
        if by_node != self.by_node:
            self.by_node, self.total = by_node, combined(by_node.values())
        return changed

    def obstacle(self, name: str) -> str:
        """Returns why the node has not been seen to work: an obstacle, `unknown`, or nothing."""
        node, gpus = self._unreserved[name][0], self.by_node[name]
        if not node.takes_pods and (node.unschedulable or not node.ready or node.held):
            return "cordoned" if node.ready else "not-ready"
        # Leases keep their GPUs while the device plugin has none.
        if node.allocatable is not None and node.allocatable.gpu < gpus.total:
            return "not-allocatable"
        causes = (cause for cause in gpus.unavailable if not OBSTACLES[cause].spares_node)
        return next(causes, "unknown" if gpus.unknown else "")

    def losses(self) -> dict[str, int]:
        """Returns the unavailable GPUs by who is charged for them: a node, `PROVIDER` or `LEAK`."""
        lost: Counter[str] = Counter()
        for name, gpus in self.by_node.items():
            for cause, count in gpus.unavailable.items():
                if charged_to := OBSTACLES[cause].charged_to:
                    lost[name if charged_to == NODE else charged_to] += int(count)
        return lost

    def describe(self, names: Iterable[str], subject: str) -> str:
        """Says whether these nodes are back. `subject` names them."""
        names = [name for name in names if name in self.by_node]
        gpus = combined(self.by_node[name] for name in names)
        obstacle = next(filter(None, map(self.obstacle, names)), "")
        if obstacle == "unknown":
            return f"It is not known whether the provider offers the GPUs of {subject}."
        if obstacle and gpus.unavailable:
            return f"On {subject}, {unavailable_text(gpus)}."
        if obstacle == "not-allocatable":
            return f"On {subject}, the device plugin does not offer the GPUs that leases hold."
        if obstacle:
            return f"No lease can start on {subject}: {OBSTACLES[obstacle].text}."
        if not gpus.total:
            return f"Pods can start on {subject} again."
        return f"All {gpus_are(gpus.total)} back on {subject}: {gpus}.".replace("All 1 ", "The ")

    def _newer_log_figures(self, cluster: Cluster, now: datetime) -> tuple[int, int] | None:
        """Returns the reserved and leaked GPUs by the provider's log, unless `/status` is newer."""
        if cluster.dropped is None:
            return None
        orders = [order for order in cluster.orders if order.reserved_at or order.held]
        with_gpus = [order for order in orders if order.total.gpu]
        won = {order.id for order in with_gpus if order.held and order.outcome == "won"}
        if won and cluster.status and cluster.status.pending:
            pods = (pod for node in cluster.nodes.values() for pod in node.lease_pods)
            won -= {str(cluster.leases.get(pod.namespace)) for pod in pods if pod.requests.gpu}
        else:
            won = set()
        waiting = (o for o in with_gpus if o.held and (o.outcome != "won" or o.id in won))
        figures = sum(order.total.gpu for order in waiting), cluster.dropped.gpu
        last_release = max(filter(None, (order.released_at for order in with_gpus)), default=None)
        if (logged := (figures, last_release)) != self._logged:
            self._logged_at = now if self._logged or any(figures) else None
            self._logged = logged
        read_at = cluster.status_read_at
        is_newer = self._logged_at and not (read_at and read_at >= self._logged_at)
        return figures if is_newer else None

    def _with_reservations(
        self, cluster: Cluster, logged: tuple[int, int] | None
    ) -> dict[str, Gpus]:
        """Takes reserved and leaked GPUs from those for rent. `/status` says on which nodes."""
        by_node = {name: gpus for name, (_, _, gpus, _) in self._unreserved.items()}
        gaps = {name: gap for name, (_, _, _, gap) in self._unreserved.items() if gap}
        if logged:
            reserved, taken = logged[0], sum(logged)
            gaps |= {name: int(gpus.for_rent) for name, gpus in by_node.items() if taken}
        else:
            pending = cluster.status.pending if cluster.status else ()
            reserved, taken = sum(each.resources.gpu for each in pending), sum(gaps.values())
        cause = "closed-orders" if logged or cluster.knows("inventory") else "not-offered"
        for name, gap in gaps.items():
            gpus, gap = by_node[name], min(gap, taken)
            set_aside = min(gap, reserved)
            taken, reserved = taken - gap, reserved - set_aside
            lost = Counter(gpus.unavailable) + Counter({cause: gap - set_aside})
            by_node[name] = replace(
                gpus, for_rent=gpus.for_rent - gap, reserved=set_aside, unavailable=dict(lost)
            )
        return by_node


def _stoppage(cluster: Cluster) -> str:
    pod, source = cluster.provider_pod, cluster.sources.get("provider")
    if cluster.provider_stopped or (pod and not pod.ready):
        return "provider-not-running"
    if cluster.status and not cluster.status.nodes:
        return "no-inventory"
    return "unknown" if source and source.is_unknown() else ""


def _offers(cluster: Cluster, stoppage: str, blocked: set[str | None]) -> dict[str, _Offer]:
    inventory = cluster.inventory if cluster.knows("inventory") else None
    counted = {node.name: node for node in inventory.nodes} if inventory else {}
    offered = {node.name: node for node in cluster.status.nodes} if cluster.status else {}
    # Before v0.5 `/status` does not name its nodes.
    has_names = bool(offered) and None not in offered
    return {
        name: _Offer(
            counted.get(name, inventory is None),
            True if stoppage else offered.get(name, not has_names),
            stoppage,
            "bids-refused" if name in blocked else "not-bidding" if None in blocked else "",
        )
        for name in cluster.nodes
    }


def _before_reservations(node: Node, offer: _Offer, expected: int | None) -> tuple[Gpus, int]:
    """Returns the node's GPUs, and how many of those for rent `/status` does not have available."""
    allocatable = node.allocatable.gpu if node.allocatable else 0
    size = node.expected_gpus if expected is None else expected
    size = max(size - sum(node.other_gpus.values()), allocatable)
    leased = min(size, sum(pod.requests.gpu for pod in node.lease_pods))
    left, lost = size - leased, Counter[str]()
    for obstacle, most in _limits(node, offer, left):
        lost[obstacle] += max(0, left - max(0, most))
        left = min(left, max(0, most))
    unknown = lost.pop("unknown", 0)
    gpus = Gpus(leased=leased, for_rent=left)
    if expected != 0:
        gpus = replace(gpus, unavailable=dict(+lost), unknown=unknown)
    return gpus, _gap(offer, left)


def _limits(node: Node, offer: _Offer, unleased: int) -> Iterable[tuple[str, int]]:
    """Yields each obstacle with the most GPUs that it leaves, from the node to the provider."""
    yield "other-workloads", unleased - sum(pod.requests.gpu for pod in node.other_pods)
    if not node.ready or node.unschedulable:
        yield "cordoned" if node.ready else "not-ready", 0
    free = node.free
    yield "not-allocatable", free.gpu if free is not None else 0
    counted, offered = offer.counted, offer.offered
    if isinstance(counted, InventoryNode):
        free = counted.allocatable - counted.allocated
        yield "not-offered", free.gpu
        if not counted.gpu_models:
            yield "model-unknown", 0
    if not (counted and offered):
        yield "not-offered", 0
    if isinstance(offered, OfferedNode) and offered.allocatable is not None:
        yield "not-offered", offered.allocatable.gpu - node.used.gpu
    if free is not None and min(free.cpu, free.memory) <= 0:
        yield "node-full", 0
    yield from ((obstacle, 0) for obstacle in (offer.stoppage, offer.refusal) if obstacle)


def _gap(offer: _Offer, for_rent: int) -> int:
    if not isinstance(offer.offered, OfferedNode):
        return 0
    return max(0, for_rent - max(0, offer.offered.signed_available("gpu") or 0))
