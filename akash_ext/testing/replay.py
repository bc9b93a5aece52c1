"""The real loop, tracker and guard, fed by hand and run on a fake clock."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from akash_ext.actions.guard import Guard, Standing
from akash_ext.config.loader import config_from
from akash_ext.contract.cluster import Cluster
from akash_ext.contract.findings import Change, Finding
from akash_ext.contract.requests import ActionRecord, Outcome, Request
from akash_ext.decode.objects import Namespace
from akash_ext.engine.bids import Bids
from akash_ext.engine.engine import Engine
from akash_ext.engine.journal import Journal
from akash_ext.engine.rows import worst_first
from akash_ext.facts.leases import Lease, LeaseId
from akash_ext.facts.nodes import Node
from akash_ext.facts.orders import Order
from akash_ext.facts.pods import Pod
from akash_ext.hooks.loader import load_plugins
from akash_ext.sources.history import History
from akash_ext.sources.world import World
from akash_ext.state.budgets import Budgets
from akash_ext.state.control import Pause
from akash_ext.state.store import Store
from akash_ext.testing.builders import START, make_exit, make_lease_id, make_pod
from akash_ext.testing.stage import Stage

R = TypeVar("R", bound=Request)
_SOURCE_OF = {
    "status": "provider",
    "inventory": "inventory",
    "orders": "provider-log",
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
        """Every action that ran, failed or was held back."""
        tables = dict(config or {})
        if allow is not None:
            tables["actions"] = {**tables.get("actions", {}), "allow": list(allow)}
        self._config = config_from(tables, "the replay's configuration")
        loaded = load_plugins(self._config, plugins, installed_too=False)
        self._plugins = {plugin.name: plugin for plugin in loaded}
        self._world = World(self._config, lambda: self.now, self._note_change)
        self._stage = Stage(self._world)
        self._store = Store()
        self._budgets = Budgets(self._world.clock)
        self._unsettled = self._turning = False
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
        """Those open now, the worst first."""
        found = (incident.finding for incident in self._engine.open_incidents)
        return sorted((f for f in found if code in (None, f.code)), key=worst_first)

    def done(self, kind: type[R]) -> list[R]:
        """The requests of one kind that were carried out. Lifting a cordon is a `Cordon` too."""
        ran = (a.request for a in self.actions if a.result not in ("held", "failed"))
        return [request for request in ran if isinstance(request, kind)]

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

    def change_node(self, name: str, **fields: Any) -> None:
        """Change some fields, keeping the others and any cordon."""
        self.put(replace(self.cluster.nodes[name], **fields))

    def exit(self, pod: Pod, exit_code: int = 137, reason: str = "Error") -> Pod:
        """End the pod's container and start it again now. Gives the pod as it then is."""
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

    def on(self, kind: type[R], react: Callable[[R], Outcome | None]) -> None:
        """Have a built-in action change facts and give its outcome. Without, it is `unknown`."""
        self._stage.reactions[kind] = react  # type: ignore[assignment]

    def screen(self, order: Order) -> str | None:
        """Ask as the price script would."""
        refusal = self._bids.answer(order, self._engine)
        self._settle()
        return refusal

    def advance(self, seconds: float) -> None:
        """Let time pass, stopping wherever something falls due."""
        if seconds < 0:
            raise ValueError("time cannot go back")
        end = self.now + timedelta(seconds=seconds)
        while self.now < end:
            due = self._engine.next_due
            self.now = min(end, due) if due and due > self.now else end
            self._settle()

    def restart(self) -> None:
        """Start again with nothing but what was stored."""
        journal = Journal(logged=False)
        journal.change_listeners += [self.changes.append, self._notify]
        journal.action_listeners.append(self.actions.append)
        world, config, store = self._world, self._config, self._store
        world.leases.history = History(config.history, {})
        world.update(bids=())
        guard = Guard(
            config.actions,
            world,
            self._plugins,
            standing=Standing,
            store=store,
            budgets=self._budgets,
            performer=self._stage,
        )
        self._engine = Engine(
            config, self._plugins, world, store=store, guard=guard, journal=journal, wake=None
        )
        self._bids = Bids(self._plugins.values(), world)
        self._settle()

    def _note_change(self) -> None:
        self._unsettled = True

    def _notify(self, change: Change) -> None:
        for plugin in self._plugins.values():
            if plugin.implements("notify"):
                plugin.call("notify", change=change)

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
            self._unsettled = False
            self._engine.turn()
            for name, cause in (self._engine.judge.failures | self._bids.screen.failures).items():
                raise RuntimeError(f"the plugin {name} failed: {cause}")
            due = self._engine.next_due
            if not self._unsettled and not (due and due <= self.now):
                return
        raise RuntimeError("the loop does not come to rest: each turn causes another")
