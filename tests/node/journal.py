"""Every Event and every state of every pod, in order. The cluster itself keeps only the latest."""

import datetime
from typing import NamedTuple

PUBLISHER = "akash-ext"


class Change(NamedTuple):
    seen_at: datetime.datetime
    item: dict


class Journal:
    def __init__(self, api):
        self.events, self.pods = [], []
        self._watches = [
            api.watch("events", _appending_to(self.events)),
            api.watch("pods", _appending_to(self.pods)),
        ]

    def close(self):
        for watch in self._watches:
            watch.stop()


def is_ours(event):
    return event.get("reportingController", "").startswith(PUBLISHER)


def _appending_to(changes):
    def append(_old, new):
        if new:
            changes.append(Change(datetime.datetime.now(datetime.UTC), new))

    return append
