"""A replay with a record. The scenario says what is seen; all else is what the loop gave."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.metadata import distribution
from typing import Literal, NamedTuple

from akash_ext.api.findings import BUILT_IN_ACTIONS, ActionRecord, Change, Notice, PublishEvent
from akash_ext.api.hookspecs import PROJECT, hookimpl
from akash_ext.config import Config
from akash_ext.testing import START, Replay

_NOT_DONE = ("held", "failed")


class Entry(NamedTuple):
    after: timedelta
    kind: Literal["seen", "decided", "done", "held", "alert"]
    text: str


class _Chat:
    """Takes what an operator with the default settings would be sent."""

    def __init__(self) -> None:
        self.unread: list[Notice] = []

    @hookimpl
    def announce(self, notice: Notice) -> None:
        if notice.severity != "info" and not notice.tenants_fault:
            self.unread.append(notice)


class Timeline:
    def __init__(self, config: Config) -> None:
        points = distribution("akash-ext").entry_points.select(group=PROJECT)
        # Neither a stranger's plugin nor one that notifies: they would act for real.
        loaded = {point.name: point.load() for point in points}
        plugins = {
            name: plugin for name, plugin in loaded.items() if not hasattr(plugin, "announce")
        }
        tables = {name: table for name, table in config.plugins.items() if name in plugins}
        self._chat = _Chat()
        self.replay = Replay(
            {**plugins, "chat": self._chat}, allow=BUILT_IN_ACTIONS, config={"plugins": tables}
        )
        self._entries: list[Entry] = []
        self._changes_told = self._actions_told = 0

    def see(self, text: str) -> None:
        """Tell of a fact, before putting it into the replay."""
        self._catch_up()
        self._entries.append(Entry(self.replay.now - START, "seen", text))

    def entries(self) -> list[Entry]:
        self._catch_up()
        return self._entries

    def _catch_up(self) -> None:
        changes, actions = self.replay.changes, self.replay.actions
        news = [*_decisions(changes[self._changes_told :]), *_deeds(actions[self._actions_told :])]
        news += map(_alert, self._chat.unread)
        self._changes_told, self._actions_told, self._chat.unread = len(changes), len(actions), []
        self._entries += [entry for _, entry in sorted(news, key=lambda new: new[0])]


_Placed = tuple[tuple[datetime, int], Entry]
"""Within one moment a finding opens, its actions run, it closes, and an alert goes out."""


def _alert(notice: Notice) -> _Placed:
    """Without the lines that repeat the finding."""
    text = " ".join((f"{notice.title}.", *notice.lines[: 1 + notice.is_end]))
    return (notice.at, 3), Entry(notice.at - START, "alert", text)


def _decisions(changes: list[Change]) -> Iterator[_Placed]:
    for change in changes:
        code = change.finding.code
        text = {
            "opened": f"{code}: {change.finding.message}",
            "escalated": f"{code} needs a person: {change.reason}",
            "closed": f"{code} is over.",
        }[change.kind]
        rank = 2 if change.kind == "closed" else 0
        yield (change.at, rank), Entry(change.at - START, "decided", text)


def _deeds(actions: list[ActionRecord]) -> Iterator[_Placed]:
    ran = [action.request for action in actions if action.result not in _NOT_DONE]
    for action in actions:
        request, at = action.request, action.started_at
        if action.result in _NOT_DONE:
            if request in ran:  # it only had to wait its turn
                continue
            entry = Entry(at - START, "held", f"{action.summary} ({action.detail})")
        elif isinstance(request, PublishEvent):
            entry = Entry(at - START, "done", f'tell the tenant: "{request.note}"')
        else:
            entry = Entry(at - START, "done", action.summary)
        yield (at, 1), entry
