"""Logs changes of findings and results of actions, keeps the latest, and calls listeners."""

from collections import deque
from collections.abc import Callable

from akash_ext.api.findings import ActionRecord, Change, PublishEvent
from akash_ext.log import log

RECENT_ACTIONS = 100


class Journal:
    def __init__(self, *, logged: bool = True) -> None:
        self.actions: tuple[ActionRecord, ...] = ()
        """The latest actions, oldest first.

        Events are kept apart, or they would crowd these out.
        """
        self.events: deque[ActionRecord] = deque(maxlen=RECENT_ACTIONS)
        self.change_listeners: list[Callable[[Change], None]] = []
        self.action_listeners: list[Callable[[ActionRecord], None]] = []
        """Both kinds are called on the loop, and must be quick."""
        self._logged = logged

    def note_change(self, change: Change) -> None:
        if self._logged:
            _log_change(change)
        for listener in self.change_listeners:
            listener(change)

    def note_action(self, record: ActionRecord) -> None:
        if isinstance(record.request, PublishEvent):
            self.events.append(record)
        else:
            self.actions = (*self.actions[1 - RECENT_ACTIONS :], record)
        if self._logged:
            _log_action(record)
        for listener in self.action_listeners:
            listener(record)


def _log_change(change: Change) -> None:
    finding = change.finding
    fields: dict[str, object] = {
        "plugin": finding.plugin,
        "code": finding.code,
        "severity": finding.severity,
        "node": finding.node,
        "namespace": finding.namespace,
        "message": finding.message,
        "reason": change.reason,
    }
    if change.kind == "closed":
        fields["seconds"] = round((change.at - change.opened_at).total_seconds(), 3)
    else:
        fields["advice"] = finding.advice or None
    calm = change.kind == "closed" or change.severity == "info"
    write = log().info if calm else log().warning
    write(f"finding {change.kind}", **{k: v for k, v in fields.items() if v is not None})


def _log_action(record: ActionRecord) -> None:
    if record.result == "held":
        log().info(f"would {record.summary}", action=record.action, reason=record.detail)
    elif record.result == "failed":
        log().error("action failed", action=record.action, what=record.summary, error=record.detail)
    else:
        seconds = round((record.finished_at - record.started_at).total_seconds(), 3)
        said = {"what": record.summary, "result": record.result, "seconds": seconds}
        log().info("action done", action=record.action, **said)
