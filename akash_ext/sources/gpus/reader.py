"""Watches the Leases that carry the agents' reports."""

from akash_ext.config import Config
from akash_ext.kube.api import LEASES
from akash_ext.labels import ROLE
from akash_ext.sources.gpus.agent_report import ROLE_AGENT, Heartbeat, decode_heartbeat
from akash_ext.sources.reader import WatchReader


class AgentReader(WatchReader[Heartbeat]):
    names = ("agents",)
    kind = LEASES
    selectors = {"labelSelector": f"{ROLE}={ROLE_AGENT}"}
    decode = staticmethod(decode_heartbeat)

    @classmethod
    def scope(cls, config: Config) -> tuple[str, None]:
        return config.state.namespace, None

    def replace(self, items: list[Heartbeat]) -> None:
        with self.world.lock:
            for node in self.world.agents.reports.keys() - {beat.node for beat in items}:
                self.world.put_report(node, None)
            for beat in items:
                self.put(beat)

    def put(self, item: Heartbeat) -> None:
        self.world.put_heartbeat(item)

    def remove(self, item: Heartbeat) -> None:
        self.world.put_report(item.node, None)
