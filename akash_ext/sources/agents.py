"""The agents' reports, and which agents have fallen silent."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.decode.agent_report import Heartbeat
from akash_ext.facts.gpus import AgentReport

_UNREADABLE = ("its report is damaged or of a newer format",)


class Agents:
    def __init__(self) -> None:
        self.reports: dict[str, AgentReport] = {}
        self._beats: dict[str, datetime | None] = {}
        self._silent_at: dict[str, datetime] = {}

    def put(self, beat: Heartbeat, now: datetime) -> bool:
        """Gives whether the node's report changed."""
        node, before = beat.node, self.reports.get(beat.node)
        lasts = timedelta(seconds=beat.valid_seconds)
        if node not in self._beats:
            self._silent_at[node] = min(beat.renewed_at or now, now) + lasts
        elif beat.renewed_at != self._beats[node]:
            # From the second beat on, only our own clock counts; the node's may be off.
            self._silent_at[node] = now + lasts
        self._beats[node] = beat.renewed_at
        if beat.report is None:
            self.reports[node] = replace(before or AgentReport(), silent=True, problems=_UNREADABLE)
        else:
            self.reports[node] = replace(beat.report, silent=self._silent_at[node] <= now)
        return self.reports[node] != before

    def remove(self, node: str) -> None:
        for table in (self.reports, self._beats, self._silent_at):
            table.pop(node, None)

    def expire(self, now: datetime) -> list[str]:
        """Gives the nodes whose agents have just fallen silent."""
        due = [n for n, at in self._silent_at.items() if at <= now and not self.reports[n].silent]
        for node in due:
            self.reports[node] = replace(self.reports[node], silent=True)
        return due

    def shift(self, step: timedelta) -> None:
        self._silent_at = {node: at + step for node, at in self._silent_at.items()}
