"""The queue of one destination: messages are sent off the loop, in order, and retried."""

import threading
from collections.abc import Callable, Hashable

from msgspec import Struct

from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.timed_calls import TimedCalls
from akash_ext.log import log
from akash_ext.rates import backoff

MAX_WAITING = 20_000
_HUNG_SECONDS = 120


class RetryPolicy(Struct, frozen=True, kw_only=True):
    give_up_after: float
    """Seconds after which a message that fails again is dropped."""
    blocks_for: float = 0
    """Seconds for which a failing message holds up the later ones of its lane."""
    is_superseded: bool = False
    """A failing message is dropped when a later one of its lane is waiting."""


class Message(Struct):
    send: Callable[[], object]
    on_failure: Callable[[], None] = lambda: None
    on_drop: Callable[[str], None] = lambda reason: None
    is_needed: Callable[[], bool] = lambda: False
    """While this holds, the message is not dropped for its age."""
    queued_at: float = 0
    failing_since: float | None = None


class _Lane(Struct):
    messages: dict[Hashable, Message] = {}
    failures: int = 0
    retry_at: float = 0


class DeliveryQueue:
    """Messages keep their order within a lane, and a failing lane delays no other."""

    def __init__(
        self, plugin: Plugin, hook: str, policy: RetryPolicy, clock: Callable[[], float]
    ) -> None:
        self.plugin = plugin
        self.failure: str | None = None
        """The latest error, for as long as any message is waiting to be retried."""
        self._hook, self._policy, self._clock = hook, policy, clock
        self._lanes: dict[str, _Lane] = {}
        self._with_new_messages: dict[str, None] = {}
        self._size = 0
        self._posted = threading.Event()
        self._lock = threading.Lock()

    @property
    def is_empty(self) -> bool:
        return not self._size

    def put(self, lane: str, key: Hashable, message: Message) -> None:
        """Add a message, unless the lane already has one with that key."""
        if self._size >= MAX_WAITING:
            return message.on_drop("too many are waiting")
        with self._lock:
            messages = self._lanes.setdefault(lane, _Lane()).messages
            if key not in messages:
                messages[key], message.queued_at = message, self._clock()
                self._size += 1
            self._with_new_messages[lane] = None
        self._posted.set()

    def run(self, stop: threading.Event, may_send: Callable[[], bool]) -> None:
        while not stop.is_set():
            self._posted.clear()
            self.deliver(lambda: may_send() and not stop.is_set())
            self._posted.wait(1)

    def deliver(self, may_send: Callable[[], bool]) -> None:
        """Send the new messages, and retry those that are due. New ones always go first."""
        with self._lock:
            now = self._clock()
            due = {name: None for name, lane in self._lanes.items() if lane.retry_at <= now}
        while may_send() and (waiting := self._with_new_messages or due):
            with self._lock:
                name = next(iter(waiting))
                self._with_new_messages.pop(name, None)
                due.pop(name, None)
            self._deliver_lane(name)

    def _deliver_lane(self, name: str) -> None:
        with self._lock:
            lane = self._lanes[name]
            messages = list(lane.messages.items())
        has_failed = False
        for key, message in messages:
            if self._try(message) or self._gives_up(message, is_last=key == messages[-1][0]):
                with self._lock:
                    del lane.messages[key]
                    self._size -= 1
                continue
            has_failed = True
            if message.failing_since is None:
                message.failing_since = self._clock()
            if self._clock() - message.failing_since < self._policy.blocks_for:
                break
        lane.failures = lane.failures + 1 if has_failed else 0
        lane.retry_at = self._clock() + backoff(lane.failures, first=1, longest=30, jitter=True)
        with self._lock:
            if not lane.messages:
                del self._lanes[name]

    def _try(self, message: Message) -> bool:
        call = TimedCalls(self.plugin.name, [message.send], _HUNG_SECONDS)
        if not isinstance(error := call.reply(), BaseException):
            if self.failure and not self._has_other_failures(message):
                self.failure = None
            return True
        if (cause := self.plugin.describe(error)) != self.failure:
            log().error("plugin failed", plugin=self.plugin.name, hook=self._hook, error=cause)
        self.failure = cause
        # A destination is never called twice at once.
        call.done.wait()
        message.on_failure()
        return False

    def _has_other_failures(self, sent: Message) -> bool:
        with self._lock:
            messages = (each for lane in self._lanes.values() for each in lane.messages.values())
            return any(each.failing_since is not None and each is not sent for each in messages)

    def _gives_up(self, message: Message, *, is_last: bool) -> bool:
        if self._policy.is_superseded and not is_last:
            message.on_drop("a later change replaces it")
        elif self._clock() - message.queued_at >= self._policy.give_up_after:
            if message.is_needed():
                return False
            message.on_drop("it has been failing for too long")
        else:
            return False
        return True
