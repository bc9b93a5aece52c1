"""The real loop, tracker and guard, fed by hand and run on a fake clock."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from akash_ext.actions.budgets import Budgets
from akash_ext.actions.guard import Mode, Performer
from akash_ext.actions.job import AnyJob
from akash_ext.alerts.outbox import MaintenanceSilence, Outbox
from akash_ext.api.facts import Cluster, Lease, LeaseId, Node, Order, Pod
from akash_ext.api.findings import ActionRecord, Change, Finding, Metric, Outcome, Request
from akash_ext.api.report import worst_first
from akash_ext.config_reader import config_from
from akash_ext.errors import Unavailable
from akash_ext.hooks.loader import load_plugins
from akash_ext.hooks.polls import encode_reading, pollers, source_names
from akash_ext.journal import Journal
from akash_ext.kube.control import Maintenance, Pause
from akash_ext.kube.store import Store
from akash_ext.loop import Loop
from akash_ext.sources.history import History
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES
from akash_ext.testing.builders import START, make_exit, make_lease_id, make_pod
from akash_ext.text import suggestion

R = TypeVar("R", bound=Request)
_SOURCE_OF = {
    "status": "provider",
    "inventory": "inventory",
    "orders": "provider-log",
    "bidding": "provider-log",
    "chain": "chain",
    "storage_classes": "storage-classes",
}
_TURNS_TO_SETTLE = 1000


class Replay:
    """Runs the given plugins and no others. A plugin that fails raises here, to fail the test.

    Each method that changes a fact also runs the loop until it has nothing more to do now.
    `config` is as the tables of `config.toml`; `allow` is short for its `actions.allow`.
    """

    def __init__(
        self,
        plugins: Mapping[str, object],
        *,
        allow: Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        start: datetime = START,
    ) -> None:
        if start.tzinfo is None:
            raise ValueError("start needs a time zone")
        self.now = start
        self.changes: list[Change] = []
        """Every finding that opened, escalated or closed."""
        self.actions: list[ActionRecord] = []
        """Every action that ran, failed or was blocked."""
        tables = dict(config or {})
        if allow is not None:
            tables["actions"] = {**tables.get("actions", {}), "allow": list(allow)}
        self._config = config_from(tables, "the replay's configuration")
        self._plugins = load_plugins(self._config, plugins, installed_too=False)
        self._world = World(self._config, lambda: self.now, source_names(self._plugins))
        self._store = Store(SHAPES)
        self._reactions: dict[type, Callable[[Any], Outcome | None]] = {}
        budgets = Budgets(self._world.clock)
        self._performer = Performer(budgets=budgets, mode=Mode, perform=self._perform)
        self._turning = False
        self._world.replace_leases([])
        for source in ("kubernetes", "agents", "state", "provider-workload"):
            self._world.set_source(source, "ok")
        operator, namespace = self._config.provider.inventory_name, self._config.provider.namespace
        pod = make_pod(f"{operator}-1-a", namespace=namespace, controller_name=f"{operator}-1")
        self._world.update(inventory_operator=pod)
        self.restart()

    @property
    def cluster(self) -> Cluster:
        return self._world.cluster

    def findings(self, code: str | None = None) -> list[Finding]:
        """Returns the open findings, the worst first."""
        found = (tracked.finding for tracked in self._loop.tracker.opened)
        return sorted((f for f in found if code in (None, f.code)), key=worst_first)

    def metrics(self, name: str | None = None) -> list[Metric]:
        """Returns the metrics that would be served now, under the plugins' names for them."""
        given = self._loop.hooks.metrics.values()
        return [metric for each in given for metric in each if name in (None, metric.name)]

    def done(self, kind: type[R]) -> list[R]:
        """Returns the requests of one kind that were carried out. An uncordon is a `Cordon` too."""
        ran = (a for a in self.actions if a.has_run and not a.follow_up)
        return [action.request for action in ran if isinstance(action.request, kind)]

    def lease(self, namespace: str = "lease1") -> Lease | None:
        return self._world.lease(namespace)

    def put(self, *facts: Node | Pod, **cluster: Any) -> None:
        """Add or replace nodes and pods, and set fields of `Cluster` such as `status`.

        A pod with a service makes its namespace a lease. A node's totals come from its pods.
        """
        for fact in facts:
            if isinstance(fact, Node):
                self._world.put_node(fact)
                self._world.put_report(fact.name or "", fact.agent)
                continue
            if fact.service and fact.namespace not in self._world.leases.ids:
                id = make_lease_id(dseq=1000 + len(self._world.leases.names()))
                self._world.put_lease(Namespace(name=fact.namespace, lease=id))
            self._world.put_pod(fact)
        self._world.update(**cluster)
        for field in cluster.keys() & _SOURCE_OF.keys():
            self._world.set_source(_SOURCE_OF[field], "ok")
        self._settle()

    def put_reading(self, source: str, value: object, *, node: str | None = None) -> None:
        """Set what the poll `plugin/name` has read. An exception is a read that has failed."""
        polls = {name: poll for plugin in self._plugins for name, poll in plugin.polls.items()}
        if source not in polls:
            raise ValueError(f"no plugin declares {source!r}; {suggestion(source, polls)}")
        if (per_node := polls[source].per_node) and node not in self.cluster.nodes:
            raise ValueError(f"{source} is read per node; name one that has been put")
        reply = Unavailable(str(value)) if isinstance(value, Exception) else encode_reading(value)
        self._world.expect_reading(source, per_node=per_node)
        self._world.put_reading(source, node if node and per_node else "", reply)
        self._settle()

    def poll(self) -> None:
        """Run each of the plugins' polls once. Nothing else in a replay does real reads."""
        for poller in pollers(self._plugins, self._world, self._config.hooks.timeout_seconds):
            poller.read_once()
        self._settle()

    def change_node(self, name: str, **fields: Any) -> None:
        """Change some fields, keeping the others and any cordon."""
        self.put(replace(self.cluster.nodes[name], **fields))

    def exit(self, pod: Pod, exit_code: int = 137, reason: str = "Error") -> Pod:
        """End the pod's container and restart it now. Returns the updated pod."""
        restarted = {"restarted_at": self.now, "restart_count": pod.restart_count + 1}
        exit = make_exit(pod, self.now, exit_code, reason, **restarted)
        count = exit.restart_count
        pod = replace(
            pod, exits=(exit,), reason=reason, restart_count=count, running_since=self.now
        )
        self.put(pod)
        return pod

    def remove(self, *facts: Node | Pod) -> None:
        for fact in facts:
            if isinstance(fact, Node):
                self._world.remove_node(fact.name or "")
            else:
                self._world.remove_pod(fact)
        self._settle()

    def start_lease(self, namespace: str, id: LeaseId) -> None:
        self._world.put_lease(Namespace(name=namespace, lease=id))
        self._settle()

    def end_lease(self, namespace: str) -> None:
        self._world.remove_lease(namespace)
        self.remove(*self._world.pods.in_namespace(namespace))

    def set_source(self, name: str, state: Literal["ok", "unknown", "absent"]) -> None:
        self._world.set_source(name, state, "set by the replay" if state == "unknown" else None)
        self._settle()

    def pause(self, paused: bool = True) -> None:
        pause = Pause(since=self.now) if paused else None
        self._world.set_control(replace(self._world.control, paused=pause))
        self._settle()

    def clear_fault(self, node: str) -> None:
        cleared = {**self._world.control.cleared, node: self.now}
        self._world.set_control(replace(self._world.control, cleared=cleared))
        self._settle()

    def maintenance(self, node: str, seconds: float) -> None:
        """As `akash-ext maintenance`; 0 ends it."""
        work = Maintenance(since=self.now, until=self.now + timedelta(seconds=seconds))
        control = self._world.control
        self._world.set_control(replace(control, maintenance={**control.maintenance, node: work}))
        self._settle()

    def on(self, kind: type[R], react: Callable[[R], Outcome | None]) -> None:
        """Let `react` change facts and return an action's outcome, which otherwise is `unknown`."""
        self._reactions[kind] = react

    def screen(self, order: Order) -> str | None:
        """Screen an order as the price script would. Returns the reason not to bid, if any."""
        refusal = self._loop.bids.refusal(order)
        self._settle()
        return refusal

    def advance(self, seconds: float) -> None:
        """Let time pass, stopping wherever something falls due."""
        if seconds < 0:
            raise ValueError("time cannot go back")
        end = self.now + timedelta(seconds=seconds)
        while self.now < end:
            due = self._loop.next_due
            self.now = min(end, due) if due and due > self.now else end
            self._settle()

    def restart(self) -> None:
        """Start again with nothing but what was stored."""
        world = self._world
        world.leases.history = History(self._config.history, {})
        world.update(bids=())
        world.readings.forget()
        self._outbox = Outbox(self._plugins, lambda: True, lambda: self.now.timestamp())
        silence = MaintenanceSilence(lambda: world.cluster, self._outbox.post_change)
        self._journal = Journal(logged=False)
        self._journal.change_listeners += [self.changes.append, silence.note_change]
        self._journal.action_listeners.append(self.actions.append)
        self._start_loop()

    def step_clock(self, seconds: float) -> None:
        """Set the clock forward or back, as NTP or an admin might. No time passes."""
        self._loop.end_for_clock_step(step := timedelta(seconds=seconds))
        self.now += step
        self._start_loop()

    def _start_loop(self) -> None:
        parts = (self._config, self._plugins, self._world, self._store, self._performer)
        self._loop = Loop(*parts, self._journal, outbox=self._outbox)
        self._settle()

    def _perform(self, job: AnyJob, _recheck: Callable[[], None]) -> Outcome:
        """Cordons, taints and deletions change the facts. All else is up to the reactions."""
        outcome, react = job.simulate(), self._reactions.get(type(job.request))
        if react and not job.follow_up:
            return react(job.request) or outcome
        return outcome

    def _settle(self) -> None:
        # A reaction puts facts from within a turn; the turns that follow will see them.
        if self._turning:
            return
        self._turning = True
        try:
            self._turn_until_quiet()
        finally:
            self._turning = False

    def _turn_until_quiet(self) -> None:
        for _ in range(_TURNS_TO_SETTLE):
            self._world.changed.clear()
            self._loop.turn()
            self._outbox.deliver()
            for name, cause in (self._loop.plugin_failures | self._outbox.failures).items():
                raise RuntimeError(f"the plugin {name} failed: {cause}")
            due = self._loop.next_due
            if not self._world.changed.is_set() and not (due and due <= self.now):
                return
        raise RuntimeError("the loop does not come to rest: each turn causes another")
