"""Everything that goes out to plugins for delivery, with one queue for each destination.

Notices go to each `Destination` and `announce` hook, and are stored until all have them.
Changes of findings go to each `notify` hook, and are kept only in memory, as are heartbeats.
"""

import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, filterfalse

from msgspec.structs import replace

from akash_ext.alerts.causes import is_maintenance, subjects
from akash_ext.alerts.delivery import DeliveryQueue, Message, RetryPolicy
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, Change, Destination, Notice
from akash_ext.errors import Unavailable
from akash_ext.hooks.plugin import Plugin, awaited
from akash_ext.kube.store import Store
from akash_ext.log import log

NOTICE = "notice"
"""The prefix in the store."""
_MOST_STORED = 200
_IDS_REMEMBERED = 5000
_HOUR, _DAY = 3600, 86_400
# A message that a service will never accept must not block those behind it for ever.
_DESTINATION = RetryPolicy(give_up_after=_DAY, blocks_for=_HOUR)
# One `announce` hook may serve several services, so one that fails must block nothing.
_ANNOUNCE = RetryPolicy(give_up_after=_DAY)
_NOTIFY = RetryPolicy(give_up_after=_HOUR / 4, is_superseded=True)
_HEARTBEAT = RetryPolicy(give_up_after=0)


class Outbox:
    """The queues. They outlive a term as leader, since losing Kubernetes must be reported too."""

    def __init__(
        self,
        plugins: Sequence[Plugin] = (),
        may_send: Callable[[], bool] = lambda: False,
        clock: Callable[[], float] = time.monotonic,
        another_leads: Callable[[], bool] = lambda: False,
    ) -> None:
        """`may_send` is false in a dry run and on a standby.

        While `another_leads`, an observer leaves the built-in destinations to that leader.
        """
        self._may_send, self._another_leads = may_send, another_leads
        self._destinations: dict[str, Destination] = {}
        self._notice_queues: dict[str, DeliveryQueue] = {}
        """The queues by the name stored in `Notice.reached`: `plugin/destination`, or `plugin`."""
        self._change_queues: list[DeliveryQueue] = []
        self._heartbeat_queues: list[DeliveryQueue] = []
        for plugin in plugins:
            if plugin.implements("heartbeat"):
                self._heartbeat_queues.append(DeliveryQueue(plugin, "heartbeat", _HEARTBEAT, clock))
            if plugin.implements("declare_destinations"):
                self._destinations |= plugin.destinations
                for name in plugin.destinations:
                    self._notice_queues[name] = DeliveryQueue(plugin, name, _DESTINATION, clock)
            if plugin.implements("announce"):
                queue = DeliveryQueue(plugin, "announce", _ANNOUNCE, clock)
                self._notice_queues[plugin.name] = queue
            if plugin.implements("notify"):
                self._change_queues.append(DeliveryQueue(plugin, "notify", _NOTIFY, clock))
        self._store = Store({})
        self._open_incidents: Container[str] = ()
        self._waiting: dict[str, Notice] = {}
        self._stored: set[str] = set()
        self._handled: dict[str, None] = {}
        """Ids of the latest notices that this process has queued."""
        self._change_numbers = count()
        self._lock = threading.RLock()

    @property
    def failures(self) -> dict[str, str]:
        """The current delivery error of each plugin. Safe to read from any thread."""
        causes: dict[str, dict[str, None]] = {}
        for queue in self._queues:
            if cause := queue.failure:
                causes.setdefault(queue.plugin.name, {})[cause] = None
        return {plugin: "; ".join(each) for plugin, each in causes.items()}

    @property
    def has_recipients(self) -> bool:
        return bool(self._notice_queues or self._change_queues)

    def is_trying(self, plugin: str) -> bool:
        """Whether something has yet to be delivered to the plugin."""
        return not all(queue.is_empty for queue in self._queues if queue.plugin.name == plugin)

    def workers(self) -> Iterator[Callable[[threading.Event], None]]:
        return (partial(queue.run, may_send=self._may_send) for queue in self._queues)

    def deliver(self) -> None:
        """Do on this thread what the workers would do now."""
        for queue in self._queues:
            queue.deliver(self._may_send)

    def restore(self, store: Store, open_incidents: Container[str] = ()) -> None:
        """Take over the notices that an earlier leader left, and store our own there.

        No notice is dropped while `open_incidents` has the id of its incident.
        """
        with self._lock:
            self._open_incidents = open_incidents
            stored: dict[str, Notice] = store.read(NOTICE)
            self._store, self._stored = store, set()
            for id in (stored.keys() & self._handled.keys()) | self._waiting.keys():
                self._save(id)
            # A standby reads them again when it takes over. By then they may have been sent.
            for notice in sorted(stored.values(), key=lambda each: (each.at, each.is_end)):
                self.post(notice, store=True)

    def post(self, notice: Notice, *, store: bool) -> None:
        """Queue a notice. Without `store` it is stored only if a delivery fails, to spare etcd."""
        with self._lock:
            if notice.id in self._handled or not self._may_send():
                return
            self._handled[notice.id] = None
            if len(self._handled) > _IDS_REMEMBERED:
                del self._handled[next(iter(self._handled))]
            if unreached := self._unreached(notice):
                self._waiting[notice.id] = notice
            if store:
                self._save(notice.id)
            for name in unreached:
                send = partial(self._send, notice.id, name)
                give_up = partial(self._give_up, notice.id, name)
                message = Message(send, self.store_all, give_up, partial(self._is_needed, notice))
                lane = "" if name in self._destinations else notice.id
                self._notice_queues[name].put(lane, notice.id, message)

    def post_change(self, change: Change) -> None:
        for queue in self._change_queues if self._may_send() else ():
            plugin, id = queue.plugin, change.finding.id
            send = partial(plugin.call, "notify", change=change)
            message = Message(send, on_drop=partial(_log_drop, plugin.name, id))
            queue.put(id, next(self._change_numbers), message)

    def post_heartbeat(self) -> None:
        for queue in self._heartbeat_queues:
            send = partial(queue.plugin.call, "heartbeat")
            queue.put("", "heartbeat", Message(send))

    def store_all(self) -> None:
        """Store the waiting notices. Of too many, the oldest of the least severe are dropped."""
        with self._lock:
            ranked = sorted(self._waiting.values(), key=_severity_rank)
            for notice in filterfalse(self._is_needed, ranked[:-_MOST_STORED]):
                _log_drop("", notice.title, "too many are waiting")
                del self._waiting[notice.id]
                self._save(notice.id)
            for id in [id for id in self._waiting if id not in self._stored]:
                self._save(id)

    @property
    def _queues(self) -> list[DeliveryQueue]:
        return [*self._notice_queues.values(), *self._change_queues, *self._heartbeat_queues]

    def _is_needed(self, notice: Notice) -> bool:
        return not notice.tenants_fault and notice.id.partition("/")[0] in self._open_incidents

    def _unreached(self, notice: Notice) -> list[str]:
        return [
            name
            for name, queue in self._notice_queues.items()
            if name not in notice.reached and queue.plugin.name not in notice.reached
            if not (queue.plugin.built_in and self._another_leads())
            if name not in self._destinations or self._destinations[name].takes(notice)
        ]

    def _send(self, id: str, name: str) -> None:
        if (notice := self._waiting.get(id)) is None:
            return
        if id in self._stored:
            # Store first, so that what an alert reports survives a crash. If the store is down,
            # send anyway, since that outage needs an alert too.
            with suppress(Unavailable):
                self._store.flush()
        if destination := self._destinations.get(name):
            awaited(destination.send(replace(notice, reached=())))
        else:
            self._announce(self._notice_queues[name].plugin, notice)
        self._mark_reached(id, name)

    def _announce(self, plugin: Plugin, notice: Notice) -> None:
        """Call `announce`. The plugin sees in `reached` only the names that it has yielded."""
        prefix = f"{plugin.name}/"
        own = tuple(name.removeprefix(prefix) for name in notice.reached if name.startswith(prefix))
        for names in plugin.call("announce", notice=replace(notice, reached=own)):
            for name in names:
                self._mark_reached(notice.id, f"{prefix}{name}")

    def _give_up(self, id: str, name: str, cause: str) -> None:
        if notice := self._waiting.get(id):
            _log_drop(name, notice.title, cause)
            self._mark_reached(id, name)

    def _mark_reached(self, id: str, name: str) -> None:
        with self._lock:
            if notice := self._waiting.get(id):
                self._waiting[id] = notice = replace(notice, reached=(*notice.reached, name))
                if not self._unreached(notice):
                    del self._waiting[id]
                if id in self._stored:
                    self._save(id)

    def _save(self, id: str) -> None:
        notice = self._waiting.get(id)
        self._store.put(NOTICE, id, notice)
        (self._stored.add if notice else self._stored.discard)(id)


def _severity_rank(notice: Notice) -> int:
    return SEVERITY_RANK[notice.severity or "info"]


def _log_drop(destination: str, title: str, cause: str) -> None:
    log().error("notification dropped", destination=destination or "all", title=title, error=cause)


class MaintenanceSilence:
    """Delays a node's changes to the `notify` hook while the node is under maintenance.

    Findings that are still open when it ends are passed on then. The closing of a finding that was
    passed on earlier is never delayed.
    """

    def __init__(self, cluster: Callable[[], Cluster], notify: Callable[[Change], None]) -> None:
        self._cluster = cluster
        self._notify = notify
        self._delayed: dict[str, list[Change]] = {}

    def note_change(self, change: Change) -> None:
        finding = change.finding
        if change.kind != "closed" and self._is_silenced(change):
            self._delayed.setdefault(finding.id, []).append(change)
            return
        delayed = self._delayed.pop(finding.id, [])
        if change.kind != "closed":
            self._notify_all([*delayed, change])
        elif not delayed or delayed[0].kind != "opened":
            self._notify(change)
        if is_maintenance(finding):
            for id in [id for id, each in self._delayed.items() if not self._is_silenced(each[0])]:
                self._notify_all(self._delayed.pop(id))

    def _notify_all(self, changes: list[Change]) -> None:
        for change in changes:
            self._notify(change)

    def _is_silenced(self, change: Change) -> bool:
        names = (name for kind, name in subjects(change.finding) if kind == "node")
        node = self._cluster().nodes.get(change.finding.node or next(names, ""))
        return bool(node and node.maintenance_until) and not is_maintenance(change.finding)
