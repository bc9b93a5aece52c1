"""Calls the two hooks that can veto something: `screen_bid` and `screen_action`."""

import threading
import time
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.facts import Cluster, Order
from akash_ext.api.findings import Cordon, Finding, Request
from akash_ext.api.hookspecs import hooks_about
from akash_ext.hooks.memory import Memories
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.timed_calls import PATIENCE_SECONDS, TimedCalls
from akash_ext.hooks.tracker import Origin, Tracker
from akash_ext.sources.world import World
from akash_ext.text import clip, printable

# Together these stay under the one second that the price script's wrapper waits.
_PATIENCE_SECONDS, _QUEUE_SECONDS = 0.5, 0.4
_HOOKS_SEEN = hooks_about("node", "cluster")
_CALLS_AT_ONCE = 32
# A slow answer that is still wanted is collected sooner than this.
_UNCOLLECTED = timedelta(seconds=5)
# An action that went ahead is not asked about again, so nothing else would end the failure.
_FAILURE_SHOWN = timedelta(minutes=5)


class BidScreen:
    def __init__(
        self, plugins: Iterable[Plugin], world: World, tracker: Tracker, memories: Memories
    ) -> None:
        self.failures: dict[str, str] = {}
        """Each plugin's error, until its next valid answer."""
        self._plugins = [plugin for plugin in plugins if plugin.implements("screen_bid")]
        self._world = world
        self._tracker = tracker
        self._memories = memories
        self._calls: dict[str, TimedCalls[str | None]] = {}
        self._turn = threading.Lock()
        world.update(screening_since=None)
        self.begin_turn(is_in_charge=True)

    def begin_turn(self, is_in_charge: bool) -> None:
        """Publishes since when orders are screened here. Earlier bids cannot have been recorded."""
        world = self._world
        is_screening = (is_in_charge or world.cluster.one_pass) and not world.control.paused
        since = world.cluster.screening_since or world.clock()
        world.update(screening_since=since if is_screening else None)

    def has_asked(self, plugin: str) -> bool:
        """Whether the plugin has answered since the start, or has no screen."""
        calls = self._calls.get(plugin)
        return calls.done.is_set() if calls else all(plugin != p.name for p in self._plugins)

    def refusal(self, order: Order) -> str | None:
        """Returns a reason not to bid, or `None`, and records the answer. Safe on any thread."""
        if self._world.control.paused:
            return None
        # One at a time, so that a cap on open bids counts the one before.
        if not self._turn.acquire(timeout=_QUEUE_SECONDS):
            self._world.add_bid(order, None)
            return None
        try:
            self._world.add_bid(order, reason := self._ask(order))
            return reason
        finally:
            self._turn.release()

    def _ask(self, order: Order) -> str | None:
        now, findings = self._world.clock(), self._tracker.open_findings(*_HOOKS_SEEN)
        shared = {"order": order, "cluster": replace(self._world.cluster, findings=findings)}
        # A plugin that still hangs on an earlier order is skipped.
        busy = {name for name, calls in self._calls.items() if not calls.done.is_set()}
        free = [plugin for plugin in self._plugins if plugin.name not in busy]
        for plugin in free:
            memory = self._memories.recall(Origin(plugin.name, "screen_bid", ""), now)
            own = {"memory": memory, "readings": self._world.readings.of(plugin.name)}
            call = partial(plugin.ask_reason, "screen_bid", **shared, **own, now=now)
            self._calls[plugin.name] = TimedCalls(plugin.name, [call], _PATIENCE_SECONDS)
        return next(filter(None, [self._reason(plugin) for plugin in free]), None)

    def _reason(self, plugin: Plugin) -> str | None:
        reply = self._calls[plugin.name].reply()
        if not isinstance(reply, BaseException):
            self.failures.pop(plugin.name, None)
            return clip(printable(reply), 500) if reply else None
        if (cause := plugin.describe(reply)) != self.failures.get(plugin.name):
            plugin.log_failure("screen_bid", cause)
        self.failures[plugin.name] = cause
        return None


class _Question(Struct):
    call: TimedCalls[str | None]
    stale_at: datetime

    @property
    def is_over(self) -> bool:
        return self.call.done.is_set() or self.call.hung


class ActionScreen:
    def __init__(
        self, plugins: Iterable[Plugin], world: World, tracker: Tracker, timeout: float
    ) -> None:
        self._plugins = [plugin for plugin in plugins if plugin.implements("screen_action")]
        self._world = world
        self._tracker = tracker
        self._timeout = timeout
        self._questions: dict[str, dict[bytes, _Question]] = {p.name: {} for p in self._plugins}
        self._failures: dict[str, tuple[str, datetime]] = {}
        self.begin_turn(world.clock(), wait=True)

    @property
    def failures(self) -> dict[str, str]:
        """Each plugin's recent error. Safe to read from any thread."""
        return {plugin: cause for plugin, (cause, _) in list(self._failures.items())}

    def begin_turn(self, now: datetime, *, wait: bool) -> None:
        """Drop the last turn's answers. Without `wait`, slow plugins answer in the background."""
        self._now, self._wait = now, wait
        self._cluster: Cluster | None = None
        self._patience = 0.0
        self._failures = {name: each for name, each in self._failures.items() if each[1] > now}
        self._questions = {
            name: {k: q for k, q in asked.items() if q.stale_at > now or not q.call.done.is_set()}
            for name, asked in self._questions.items()
        }

    def reason(self, request: Request, findings: Sequence[str], disruptive: bool) -> str | None:
        """Returns why the action must wait, or an empty text while an answer is pending.

        The action goes ahead if the plugins allow it for any one of its findings.
        """
        reasons: list[str | None] = []
        known = self._tracker.tracked if self._plugins else {}
        for finding in (known[id].finding for id in findings if id in known):
            # Several findings can share one cordon. Each is screened with its own request.
            own = (each for each in finding.requests if isinstance(each, Cordon))
            asked = next(own, request) if isinstance(request, Cordon) else request
            questions = [(plugin, self._ask(plugin, asked, finding)) for plugin in self._plugins]
            if not all(each and each.is_over for _, each in questions):
                reasons.append("")
                continue
            said = [self._answer(plugin, each, disruptive) for plugin, each in questions if each]
            if not any(said):
                return None
            reasons += said
        return next(filter(None, reasons), "") if reasons else None

    def _ask(self, plugin: Plugin, request: Request, finding: Finding) -> _Question | None:
        """Start or find the call. A plugin that hangs on one question is not asked another."""
        questions, key = self._questions[plugin.name], msgspec.json.encode([finding.id, request])
        running = [each for each in questions.values() if not each.call.done.is_set()]
        if hung := next((each for each in running if each.call.hung), None):
            return hung
        if key not in questions and len(running) < _CALLS_AT_ONCE:
            questions[key] = self._start(plugin, request, finding, is_slow=bool(running))
        return questions.get(key)

    def _answer(self, plugin: Plugin, question: _Question, disruptive: bool) -> str | None:
        question.stale_at = self._now
        if not isinstance(reply := question.call.reply(), BaseException):
            return f"{plugin.name}: {clip(printable(reply), 500)}" if reply else None
        if (cause := plugin.describe(reply)) != self.failures.get(plugin.name):
            plugin.log_failure("screen_action", cause)
        self._failures[plugin.name] = cause, self._now + _FAILURE_SHOWN
        return f"the screen of the plugin {plugin.name} has failed" if disruptive else None

    def _start(
        self, plugin: Plugin, request: Request, finding: Finding, *, is_slow: bool
    ) -> _Question:
        if self._cluster is None:
            findings = self._tracker.open_findings(*_HOOKS_SEEN)
            self._cluster = replace(self._world.cluster, findings=findings)
            # One deadline for all of this turn's questions.
            self._patience = time.monotonic() + PATIENCE_SECONDS
        facts = {"request": request, "finding": finding, "cluster": self._cluster, "now": self._now}
        ask = partial(plugin.ask_reason, "screen_action", **facts)
        call = TimedCalls(plugin.name, [ask], self._timeout)
        call.wait(float("inf") if self._wait else 0 if is_slow else self._patience)
        return _Question(call, self._now + timedelta(seconds=self._timeout) + _UNCOLLECTED)
