"""The metrics that add up what the journal tells."""

from collections.abc import Iterable, Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from akash_ext.api.findings import ActionRecord, Change, Finding
from akash_ext.text import clip, printable

MAX_CODES = 200
# From a release that takes a moment to a card that waits days for its replacement.
_OPEN_SECONDS = (0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400)


class Codes:
    """Bounds the `code` label, whatever a plugin makes up."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def label(self, finding: Finding) -> str:
        if len(self._known) < MAX_CODES:
            self._known.add(finding.code)
        return clip(printable(finding.code), 100) if finding.code in self._known else "other"


class Counts(Collector):
    def __init__(self, codes: Codes, allowed_actions: Iterable[str]) -> None:
        self._codes = codes
        self._changes = Counter(
            "akash_ext_finding_changes",
            "Findings that opened, escalated or closed.",
            ["plugin", "code", "kind"],
            registry=None,
        )
        self._durations = Histogram(
            "akash_ext_finding_duration_seconds",
            "How long findings were open, counted as they close.",
            ["plugin", "code"],
            buckets=_OPEN_SECONDS,
            registry=None,
        )
        self._actions = Counter(
            "akash_ext_actions",
            "Actions that ran, failed or were held back.",
            ["action", "result"],
            registry=None,
        )
        # `increase` does not see the step from no series to 1.
        for action in allowed_actions:
            self._actions.labels(action, "failed")

    def note_change(self, change: Change) -> None:
        labels = change.finding.plugin, self._codes.label(change.finding)
        self._changes.labels(*labels, change.kind).inc()
        if change.kind == "closed":
            seconds = (change.at - change.opened_at).total_seconds()
            self._durations.labels(*labels).observe(max(0, seconds))

    def note_action(self, record: ActionRecord) -> None:
        self._actions.labels(record.action, record.result).inc()

    def collect(self) -> Iterator[Metric]:
        for counted in (self._changes, self._durations, self._actions):
            for metric in counted.collect():
                # The library's switch for these is global.
                metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
                yield metric
