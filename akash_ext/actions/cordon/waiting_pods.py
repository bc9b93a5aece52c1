"""How long a faulty node is kept open for a pod that seems to fit nowhere else.

A pod may be held by something that we cannot see, such as its volume. It must not keep the node
open for ever, so it gets one chance for each thing that the scheduler says about it.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from akash_ext.facts import Node, Pod

# The scheduler's longest back-off is 10 s.
TO_BE_PLACED = timedelta(seconds=20)
# For the inventory operator to label the node again, and for the device plugin to follow.
TO_GET_READY = timedelta(minutes=5)


@dataclass
class _Wait:
    open_since: datetime | None = None
    fits_since: datetime | None = None
    messages: set[str | None] = field(default_factory=set)
    spent: bool = False

    @property
    def ends(self) -> datetime | None:
        if self.fits_since:
            return self.fits_since + TO_BE_PLACED
        return self.open_since + TO_GET_READY if self.open_since else None

    def follow(self, pod: Pod, node: Node, now: datetime) -> None:
        self.spent = self.spent and pod.message in self.messages
        self.messages.add(pod.message)
        is_open = node.takes_pods and not self.spent
        self.open_since = (self.open_since or now) if is_open else None
        self.fits_since = (self.fits_since or now) if is_open and node.fits(pod) else None
        if self.ends and self.ends <= now:
            self.spent, self.open_since, self.fits_since = True, None, None


class WaitingPods:
    """Of one node."""

    def __init__(self) -> None:
        self._by_pod: dict[str, _Wait] = {}

    @property
    def next_end(self) -> datetime | None:
        return min((each.ends for each in self._by_pod.values() if each.ends), default=None)

    def keeping_open(self, node: Node, stranded: list[Pod], now: datetime) -> Pod | None:
        """A pod for which the node must be open now."""
        before = self._by_pod
        self._by_pod = {pod.uid: before.get(pod.uid) or _Wait() for pod in stranded}
        for pod in stranded:
            self._by_pod[pod.uid].follow(pod, node, now)
        # The kubelet checks the labels again, so a cordon must not strip them before it has.
        arriving = [
            pod
            for pod in node.lease_pods
            if pod.uid in before and pod.phase == "Pending" and pod.container is None
            if (ends := before[pod.uid].ends) and ends > now and not node.held
        ]
        self._by_pod |= {pod.uid: before[pod.uid] for pod in arriving}
        return next((p for p in (*stranded, *arriving) if not self._by_pod[p.uid].spent), None)
