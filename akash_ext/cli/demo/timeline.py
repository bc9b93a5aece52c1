"""A replay with a record. The scenario says what is seen; all else is what the loop gave."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.metadata import distribution
from typing import Literal, NamedTuple

from akash_ext.config import Config
from akash_ext.findings import BUILT_IN_ACTIONS, ActionRecord, Change, PublishEvent
from akash_ext.hookspecs import PROJECT
from akash_ext.testing import START, Replay

_NOT_DONE = ("held", "failed")


class Entry(NamedTuple):
    after: timedelta
    kind: Literal["seen", "decided", "done", "held"]
    text: str


class Timeline:
    def __init__(self, config: Config) -> None:
        points = distribution("akash-ext").entry_points.select(group=PROJECT)
        # Neither a stranger's plugin nor one that notifies: they would act for real.
        loaded = {point.name: point.load() for point in points}
        plugins = {
            name: plugin for name, plugin in loaded.items() if not hasattr(plugin, "announce")
        }
        tables = {name: table for name, table in config.plugins.items() if name in plugins}
        self.replay = Replay(plugins, allow=BUILT_IN_ACTIONS, config={"plugins": tables})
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
        self._changes_told, self._actions_told = len(changes), len(actions)
        self._entries += [entry for _, entry in sorted(news, key=lambda new: new[0])]


_Placed = tuple[tuple[datetime, int], Entry]
"""Within one moment a finding opens, its actions run, and then it closes."""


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
