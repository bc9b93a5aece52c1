"""How long a faulty node is kept open for a pod that seems to fit nowhere else.

A pod may be held by something that we cannot see, such as its volume. It must not keep the node
open for ever, so it gets one chance for each thing that the scheduler says about it. A chance that
the scheduler has not answered is given again.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from akash_ext.api.facts import Node, Pod
from akash_ext.rates import backoff

# The scheduler's longest back-off is 10 s.
TO_BE_PLACED = timedelta(seconds=20)
# For the inventory operator to label the node again, and for the device plugin to follow.
TO_GET_READY = timedelta(minutes=5)
_FIRST_PAUSE_SECONDS = 30
# A provider may close a lease after 160 s. The rest is for the labels and the device plugin.
AWAITED_PAUSE = timedelta(seconds=90)
# What the scheduler says of a node that we have closed, or whose labels and GPUs are not back.
_MAY_BE_OUR_DOING = re.compile(
    "were unschedulable|untolerated taint|affinity/selector|Insufficient"
)


def pause_after(failures: int, longest: timedelta) -> timedelta:
    """How long a node stays closed before it is opened again."""
    seconds = backoff(failures + 1, first=_FIRST_PAUSE_SECONDS, longest=longest.total_seconds())
    return timedelta(seconds=seconds)


@dataclass
class _Chance:
    open_since: datetime | None = None
    fits_since: datetime | None = None
    said_before: str | None = None
    """The scheduler's message when the pod began to fit."""
    messages: set[str | None] = field(default_factory=set)
    spent: bool = False
    unanswered: int = 0
    again_at: datetime | None = None

    @property
    def ends(self) -> datetime | None:
        if self.fits_since:
            return self.fits_since + TO_BE_PLACED
        return self.open_since + TO_GET_READY if self.open_since else None

    def follow(self, pod: Pod, node: Node, now: datetime) -> None:
        if pod.message not in self.messages or (self.again_at and self.again_at <= now):
            self.spent, self.again_at = False, None
        self.messages.add(pod.message)
        is_open = node.takes_pods and not self.spent
        self.open_since = (self.open_since or now) if is_open else None
        if not self.fits_since:
            self.said_before = pod.message
        self.fits_since = (self.fits_since or now) if is_open and node.fits(pod) else None
        if self.ends and self.ends <= now:
            if not self._is_answered(pod):
                self.again_at = now + pause_after(self.unanswered, AWAITED_PAUSE)
                self.unanswered += 1
            self.spent, self.open_since, self.fits_since = True, None, None

    def _is_answered(self, pod: Pod) -> bool:
        """Whether the scheduler has refused it for a reason that is not ours."""
        if not self.fits_since or not pod.message:
            return False
        return pod.message != self.said_before or not _MAY_BE_OUR_DOING.search(pod.message)


class WaitingPods:
    """Of one node."""

    def __init__(self) -> None:
        self._by_pod: dict[str, _Chance] = {}

    @property
    def next_due(self) -> datetime | None:
        times = (each.ends or each.again_at for each in self._by_pod.values())
        return min(filter(None, times), default=None)

    def keeping_open(self, node: Node, stranded: list[Pod], now: datetime) -> Pod | None:
        """A pod for which the node must be open now."""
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
