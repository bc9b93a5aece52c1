"""Which boot a node is in. The Node and the agent both tell, and either may lag."""

from msgspec import Struct

from akash_ext import AgentReport, Node

_NODE, _AGENT = "node", "agent"
_ENDED_KEPT = 8


class Boots(Struct, omit_defaults=True):
    current: dict[str, str] = {}
    """The present boot's id by source. A source that has not caught up is missing."""
    ended: list[str] = []
    alike: bool = False
    """The two have agreed once. A kubelet in a container may never agree with the agent."""

    @property
    def name(self) -> str:
        return self.current.get(_AGENT) or self.current.get(_NODE, "")

    def follow(self, node: Node) -> bool:
        """Gives whether the node has rebooted since the last call."""
        report = node.agent or AgentReport()
        agreed = node.boot_id is not None and node.boot_id == report.boot_id
        rebooted = self._hear(_NODE, node.boot_id, agreed)
        # A silent agent's id that we cannot place is more likely old than new.
        if agreed or not report.silent or _AGENT in self.current:
            rebooted |= self._hear(_AGENT, report.boot_id, agreed)
        self.alike |= agreed
        return rebooted

    def present_report(self, node: Node) -> AgentReport | None:
        """The agent's report, unless it is about another boot."""
        report = node.agent
        return report if report and report.boot_id in (None, self.current.get(_AGENT)) else None

    def _hear(self, source: str, boot_id: str | None, agreed: bool) -> bool:
        if not boot_id or boot_id == self.current.get(source):
            return False
        if boot_id in self.ended and not agreed:
            return False
        is_new = source in self.current or (self.alike and boot_id not in self.current.values())
        if is_new:
            ended = dict.fromkeys((*self.ended, *self.current.values()))
            self.ended = [each for each in ended if each != boot_id][-_ENDED_KEPT:]
            self.current = {}
        self.current[source] = boot_id
        return is_new
