"""Uncordons a faulty node for a while: for a pod that fits nowhere else, or to test the node.

A pod may be blocked by something that we cannot see, such as its volume. It must not keep the node
uncordoned for ever, so it gets one chance for each distinct message from the scheduler. If the
scheduler did not respond during a chance, the pod gets another.
"""

import re
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from akash_ext.api.facts import Node, Pod
from akash_ext.rates import backoff

# The scheduler's longest back-off is 10 s.
TO_BE_PLACED = timedelta(seconds=20)
# For the inventory operator to label the node again, and for the device plugin to follow.
TO_GET_READY = timedelta(minutes=5)
_FIRST_PAUSE_SECONDS = 30
# A provider may close a lease after 160 s. The rest is for the labels and the device plugin.
AWAITED_PAUSE = timedelta(seconds=90)
# What the scheduler says about a node that we have cordoned, or whose labels and GPUs are not back.
_MAY_BE_OUR_DOING = re.compile(
    "were unschedulable|untolerated taint|affinity/selector|Insufficient"
)
Kind = Literal["until-rejection", "short", "if-awaited"]
"""The kind of test: of a suspected fault; of a taint; of any other, only while a pod waits."""
_LONGEST_PAUSE = {"until-rejection": timedelta(hours=1), "short": timedelta(minutes=10)}


def pause_after(failures: int, longest: timedelta) -> timedelta:
    """Returns how long a node stays cordoned before the next temporary uncordon."""
    seconds = backoff(failures + 1, first=_FIRST_PAUSE_SECONDS, longest=longest.total_seconds())
    return timedelta(seconds=seconds)


class _Chance(Struct):
    schedulable_since: datetime | None = None
    fits_since: datetime | None = None
    said_before: str | None = None
    """The scheduler's message when the pod began to fit."""
    messages: set[str | None] = set()
    spent: bool = False
    unanswered: int = 0
    again_at: datetime | None = None

    @property
    def ends(self) -> datetime | None:
        if self.fits_since:
            return self.fits_since + TO_BE_PLACED
        return self.schedulable_since + TO_GET_READY if self.schedulable_since else None

    def follow(self, pod: Pod, node: Node, now: datetime) -> None:
        if pod.message not in self.messages or (self.again_at and self.again_at <= now):
            self.spent, self.again_at = False, None
        self.messages.add(pod.message)
        is_schedulable = node.takes_pods and not self.spent
        self.schedulable_since = (self.schedulable_since or now) if is_schedulable else None
        if not self.fits_since:
            self.said_before = pod.message
        self.fits_since = (self.fits_since or now) if is_schedulable and node.fits(pod) else None
        if self.ends and self.ends <= now:
            if not self._is_answered(pod):
                self.again_at = now + pause_after(self.unanswered, AWAITED_PAUSE)
                self.unanswered += 1
            self.spent, self.schedulable_since, self.fits_since = True, None, None

    def _is_answered(self, pod: Pod) -> bool:
        """Whether the scheduler has refused the pod for a reason other than our cordon."""
        if not self.fits_since or not pod.message:
            return False
        return pod.message != self.said_before or not _MAY_BE_OUR_DOING.search(pod.message)


class WaitingPods:
    """The pods that wait for one node, each with its chance of being placed there."""

    def __init__(self) -> None:
        self._by_pod: dict[str, _Chance] = {}

    @property
    def next_due(self) -> datetime | None:
        times = (each.ends or each.again_at for each in self._by_pod.values())
        return min(filter(None, times), default=None)

    def needing_uncordon(self, node: Node, stranded: list[Pod], now: datetime) -> Pod | None:
        """Returns a pod for which the node must be uncordoned now, if there is one."""
        before = self._by_pod
        self._by_pod = {pod.uid: before.get(pod.uid) or _Chance() for pod in stranded}
        for pod in stranded:
            self._by_pod[pod.uid].follow(pod, node, now)
        # The kubelet checks the labels again, so a cordon must not strip them before it has.
        arriving = [
            pod
            for pod in (*node.lease_pods, *node.other_pods)
            if pod.uid in before and not pod.admitted
            if (ends := before[pod.uid].ends) and ends > now and not node.held
        ]
        self._by_pod |= {pod.uid: before[pod.uid] for pod in arriving}
        return next((p for p in (*stranded, *arriving) if not self._by_pod[p.uid].spent), None)


class UncordonTests(Struct):
    """The temporary uncordons that test one node, with back-off after each that fails."""

    is_on: bool = False
    next_due: datetime | None = None
    _failures: int = 0
    _since: datetime | None = None
    """When the node was first seen cordoned or, during a test, uncordoned."""
    _rejected_before: frozenset[str] = frozenset()
    _newest_before: datetime | None = None
    _certain: frozenset[str] = frozenset()

    def note_evidence(self, certain: set[str]) -> None:
        """`certain` has the reasons for a cordon that are beyond doubt. A new one ends the test."""
        if self.is_on and not certain <= self._certain:
            self._end()
        self._certain = frozenset(certain)

    def begin_if_due(self, node: Node, kind: Kind, *, awaited: bool, now: datetime) -> None:
        """Begin a test if one is due. `awaited`: a pod that might run there waits for the node."""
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
        """Whether the node has rejected a new pod. Our clock may differ from the API server's."""
        # Only the newest are listed, so deleting some brings older ones to light.
        before = self._newest_before
        return any(
            pod.uid not in self._rejected_before
            and not (before and pod.created_at and pod.created_at < before)
            for pod in node.rejections
        )
