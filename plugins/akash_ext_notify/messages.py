"""The words of a message. Whatever came from outside is made inert first."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from akash_ext import Change, Finding

# Every service has its own escapes, and shows those of the others. Look-alikes work in all.
_LOOK_ALIKES = str.maketrans(
    "@<>`*~[]\\", "\uff20\u2039\u203a'\u2217\u223c\uff3b\uff3d\u29f5"
)  # fmt: skip
_LOOSE_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
# Together they stay under Discord's 2,000 characters.
_NAME, _REASON, _DETAILS, _SENTENCE, _ADVICE = 80, 150, 250, 400, 750
_TYPES = {"info": "info", "warning": "warning", "critical": "failure"}


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    type: str
    """One of apprise's, which chooses colour and icon."""


def opening(change: Change) -> Message:
    return _alert(change, change.severity.upper(), [])


def escalation(change: Change) -> Message:
    reason = change.reason or ("it needs a person" if change.finding.escalate else None)
    lines = [f"Why: {inert(reason, _REASON)}"] if reason else []
    return _alert(change, f"ESCALATED ({change.severity})", lines)


def closing(change: Change, at: datetime, findings: int) -> Message:
    lines = [
        f"Was: {inert(change.finding.message, _SENTENCE)}",
        f"Ended: {_time(at)}, after {_duration(at - change.opened_at)}",
    ]
    if findings > 1:
        lines.append(f"With it: {findings - 1} more of this kind, all ended")
    return Message(_title("RESOLVED", change.finding), "\n".join(lines), "success")


def inert(text: str, limit: int) -> str:
    """One line that holds no mention, link or markup for Discord, Slack or Telegram."""
    text = text if len(text) <= limit else text[: limit - 3] + "..."
    text = "".join(c if c.isprintable() else " " for c in text).translate(_LOOK_ALIKES)
    text = text.replace("||", "\u2223\u2223").replace("://", ":\u2215\u2215")
    return _LOOSE_UNDERSCORE.sub("\uff3f", text)


def _alert(change: Change, word: str, first_lines: list[str]) -> Message:
    finding = change.finding
    lines = [*first_lines, f"What: {inert(finding.message, _SENTENCE)}"]
    if finding.advice:
        lines.append(f"Next: {inert(finding.advice, _ADVICE)}")
    if finding.namespace:
        lines.append(f"Namespace: {inert(finding.namespace, _NAME)}")
    if finding.details:
        evidence = ", ".join(f"{key}={_plain(value)}" for key, value in finding.details.items())
        lines.append(f"Details: {inert(evidence, _DETAILS)}")
    lines.append(f"Since: {_time(change.opened_at)}")
    return Message(_title(word, finding), "\n".join(lines), _TYPES[change.severity])


def _plain(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _title(word: str, finding: Finding) -> str:
    where = f" on {inert(finding.node, _NAME)}" if finding.node else ""
    return f"akash-ext {word}: {inert(finding.code, _NAME)}{where}"


def _time(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _duration(span: timedelta) -> str:
    seconds = max(0, round(span.total_seconds()))
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds // 60} min" if seconds < 7200 else f"{seconds // 3600} h"
