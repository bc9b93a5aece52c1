"""Ordering a node's agent to reboot it, through the control ConfigMap, which no agent can write."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.actions.budgets import Budget, Budgets, Deferred
from akash_ext.actions.cordon.rules import has_our_cordon
from akash_ext.actions.job import DAY, LOOK_AGAIN, Job, Refusal, Target, digest
from akash_ext.api.findings import Outcome, RebootNode
from akash_ext.api.reboots import RebootOrder, RepairRequest
from akash_ext.kube import control
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.control import Control

# Enough for the agent to notice the order and to save the evidence.
_ORDER_LASTS = timedelta(minutes=5)
# A shutdown can stall, with the node still Ready.
_SHUTDOWN_TAKES = timedelta(minutes=30)


class RebootNodeJob(Job[RebootNode]):
    """Repeating it is harmless, since the order is stored by compare-and-swap, once for a boot."""

    needs = (*Job.needs, "agents")
    needs_state_stored = True

    @property
    def summary(self) -> str:
        return f"reboot {self.node_name}: {self.request.reason}"

    @property
    def words(self) -> tuple[str, str]:
        return "Reboot", f"Ordered the reboot of {self.node_name}"

    @property
    def request_key(self) -> str:
        return f"{self.action}:{digest([self.request.boot_id, self.request.requested_at])}"

    @property
    def key(self) -> str:
        return f"{self.request_key}|{self.node_name}"

    def refusal(self) -> Refusal | None:
        world = self.context.world
        reason = self._node_objection() or self._stored_objection(world.control, world.clock())
        return Refusal(reason, look_again=True) if reason else None

    def spend(self, budgets: Budgets) -> None:
        if not self.request.requested_at:
            limit = self.context.config.actions.reboots_per_day
            budgets.spend(Budget(name=self.action, limit=limit, window=DAY))

    def perform(self, target: Target) -> Outcome:
        def order(stored: Control) -> Control:
            return self._with_order(stored, target.kube.server_time())

        configmaps = ConfigMaps(target.kube, self.context.config.state.namespace)
        # Not `change_control`, which would go on after damage has erased the earlier orders.
        configmaps.update(control.NAME, control.ROLE, Control(), order)
        return "unknown"

    def simulate(self) -> Outcome:
        world = self.context.world
        world.set_control(self._with_order(world.control, world.clock()))
        return "unknown"

    def _with_order(self, stored: Control, now: datetime) -> Control:
        if reason := self._stored_objection(stored, now):
            raise Deferred(reason, LOOK_AGAIN)
        order = RebootOrder(
            boot_id=self.request.boot_id,
            at=now,
            expires_at=now + _ORDER_LASTS,
            requested_at=self.request.requested_at,
        )
        nodes = self.context.world.cluster.nodes
        kept = {name: each for name, each in stored.reboots.items() if name in nodes}
        return replace(stored, reboots=kept | {self.node_name: order})

    def _node_objection(self) -> str | None:
        node, boot_id = self.current_node, self.request.boot_id
        if not node or not node.agent or node.agent.silent or not node.agent.can_reboot:
            return "the node has no agent that can reboot it"
        if node.boot_id != boot_id or node.agent.boot_id != boot_id:
            return "the node has rebooted since"
        if self.request.requested_at:
            return None
        if not node.agent.lost_cards:
            return "the node's agent sees no lost card"
        return None if has_our_cordon(node) else "the node does not have our cordon"

    def _stored_objection(self, stored: Control, now: datetime) -> str | None:
        boot_id, requested_at = self.request.boot_id, self.request.requested_at
        earlier = stored.reboots.get(self.node_name)
        if requested_at:
            request = RepairRequest(boot_id=boot_id, at=requested_at)
            if stored.repairs.get(self.node_name) != request:
                return "no person has asked for it"
            if earlier and earlier.requested_at == requested_at:
                return "it has been ordered already"
        elif earlier and earlier.forbids_another(boot_id, now):
            return "the node has had its one attempt"
        for name, order in stored.reboots.items():
            other = self.context.world.cluster.nodes.get(name)
            is_pending = other and (other.boot_id == order.boot_id or not other.ready)
            if name != self.node_name and is_pending and now < order.at + _SHUTDOWN_TAKES:
                return f"{name} is being rebooted"
        return None
