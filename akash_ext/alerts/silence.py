"""Keeping a node's findings from the `notify` hook while the node is under maintenance."""

from collections.abc import Callable

from akash_ext.alerts.causes import is_maintenance, subjects
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import Change


class MaintenanceSilence:
    """What is still open at the end is told then. The end of what was told before is never held."""

    def __init__(self, cluster: Callable[[], Cluster], tell: Callable[[Change], None]) -> None:
        self._cluster = cluster
        self._tell = tell
        self._held: dict[str, list[Change]] = {}

    def note_change(self, change: Change) -> None:
        finding = change.finding
        if change.kind != "closed" and self._is_silenced(change):
            self._held.setdefault(finding.id, []).append(change)
            return
        held = self._held.pop(finding.id, [])
        if change.kind != "closed":
            self._tell_all([*held, change])
        elif not held or held[0].kind != "opened":
            self._tell(change)
        if is_maintenance(finding):
            for id in [id for id, each in self._held.items() if not self._is_silenced(each[0])]:
                self._tell_all(self._held.pop(id))

    def _tell_all(self, changes: list[Change]) -> None:
        for change in changes:
            self._tell(change)

    def _is_silenced(self, change: Change) -> bool:
        names = (name for kind, name in subjects(change.finding) if kind == "node")
        node = self._cluster().nodes.get(change.finding.node or next(names, ""))
        return bool(node and node.maintenance_until) and not is_maintenance(change.finding)
