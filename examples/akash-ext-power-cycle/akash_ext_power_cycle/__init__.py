"""Power-cycle a node whose GPU has fallen off the bus, once no tenant runs on it."""

import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from akash_ext import Action, Finding, Node, Outcome, PluginAction, Seconds, hookimpl

__all__ = ["PowerCycle"]


@dataclass(frozen=True)
class PowerCycle:
    """The fields are the keys of `[plugins.power-cycle]`."""

    command: tuple[str, ...]
    """The program and its arguments, in which `{node}` stands for the node's name."""
    xids: tuple[int, ...] = (79,)
    wait_seconds: Seconds = 300
    """Time for a person to look at the node first."""

    def __post_init__(self) -> None:
        if not self.command:
            raise ValueError("command is empty")

    @hookimpl
    def gpu_health(self, node: Node) -> Iterator[Finding]:
        # A power cut must cost no lease: the node is cordoned by akash-ext, and empty.
        if not node.held or node.lease_pods or not (xids := self._xids_of_this_boot(node)):
            return
        yield Finding(
            code="power-cycle-due",
            severity="warning",
            node=node.name,
            message=f"{node.name} logged Xid {xids[0]}, is cordoned and runs no tenant.",
            advice="Power-cycle it, or allow the action power-cycle/run.",
            details={"xids": xids},
            sources=("kubernetes", "agents"),
            confirm_after=timedelta(seconds=self.wait_seconds),
            remedies=(
                PluginAction(
                    name="run", arguments={"node": node.name}, settle=timedelta(minutes=20)
                ),
            ),
        )

    @hookimpl
    def declare_actions(self) -> Iterator[Action]:
        yield Action(name="run", run=self._run, per_day=2, cooldown=timedelta(minutes=30))

    def _xids_of_this_boot(self, node: Node) -> list[int]:
        if node.agent is None or node.agent.boot_id != node.boot_id:
            return []
        seen = {event.code for event in node.agent.events if event.kind == "xid"}
        return [xid for xid in self.xids if xid in seen]

    def _run(self, arguments: Mapping[str, Any]) -> Outcome:
        command = [part.replace("{node}", arguments["node"]) for part in self.command]
        # What is raised here is logged. Subprocess's errors quote the command, password and all.
        try:
            status = subprocess.run(command, capture_output=True, timeout=60).returncode
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"{command[0]} did not end within 60 s") from None
        if status != 0:
            raise RuntimeError(f"{command[0]} exited with status {status}")
        # Only a new boot shows that it worked, and that closes the finding.
        return "unknown"
