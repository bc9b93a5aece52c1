"""Opening a closed node on trial, where only trying can show whether it need stay closed."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from akash_ext.actions.cordon.waiting_pods import AWAITED_PAUSE, TO_BE_PLACED, pause_after
from akash_ext.api.facts import Node

Kind = Literal["until-rejection", "short", "if-awaited"]
"""For a suspicion; for a taint; for any other hold, which is tried only for a pod that waits."""
_LONGEST_PAUSE = {"until-rejection": timedelta(hours=1), "short": timedelta(minutes=10)}


@dataclass
class Trials:
    """Of one node."""

    is_on: bool = False
    next_due: datetime | None = None
    _failures: int = 0
    _since: datetime | None = None
    """When the node was first seen closed, or in a trial open."""
    _rejected_before: frozenset[str] = frozenset()
    _newest_before: datetime | None = None
    _certain: frozenset[str] = frozenset()

    def note_evidence(self, certain: set[str]) -> None:
        """`certain`: the reasons for a cordon that are beyond doubt. A new one ends a trial."""
        if self.is_on and not certain <= self._certain:
            self._end()
        self._certain = frozenset(certain)

    def begin_if_due(self, node: Node, kind: Kind, *, awaited: bool, now: datetime) -> None:
        """`awaited`: something waits for the node that may be able to run there."""
        self.next_due = None
        if self.is_on:
            return
        self._since = (self._since or now) if node.held else None
        longest = AWAITED_PAUSE if awaited else _LONGEST_PAUSE.get(kind)
        if not self._since or not longest:
            return
        if now < (due := self._since + pause_after(self._failures, longest)):
            self.next_due = due
            return
        self.is_on, self._since = True, None
        self._rejected_before = frozenset(pod.uid for pod in node.rejections)
        self._newest_before = node.rejections[0].created_at if node.rejections else None

    def end_if_over(self, node: Node, kind: Kind, *, pod_coming: bool, now: datetime) -> None:
        if not self.is_on or node.held:
            return
        self._since = self._since or now
        if not self._has_rejected(node):
            if kind == "until-rejection" or pod_coming:
                return
            if now < (end := self._since + TO_BE_PLACED):
                self.next_due = end
                return
        self._end()

    def _end(self) -> None:
        self.is_on, self._since = False, None
        self._failures += 1

    def _has_rejected(self, node: Node) -> bool:
        """Not by our clock, which may differ from the one that dates pods."""
        # Only the newest are listed, so deleting some brings older ones to light.
        before = self._newest_before
        return any(
            pod.uid not in self._rejected_before
            and not (before and pod.created_at and pod.created_at < before)
            for pod in node.rejections
        )
