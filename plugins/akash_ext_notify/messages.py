"""Formats a notice as a message. Untrusted text is made inert first."""

import re

from msgspec import Struct

from akash_ext import Notice

# Every service has its own escapes, and shows those of the others. Look-alikes work in all.
_LOOK_ALIKES = str.maketrans(
    "@<>`*~[]\\", "\uff20\u2039\u203a'\u2217\u223c\uff3b\uff3d\u29f5"
)  # fmt: skip
_LOOSE_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
# Discord takes 2,000 characters.
_TITLE, _LINE, _BODY = 160, 750, 1700
_TYPES = {None: "info", "info": "info", "warning": "warning", "critical": "failure"}


class Message(Struct, frozen=True):
    title: str
    body: str
    type: str
    """One of apprise's, which chooses colour and icon."""


def message_for(notice: Notice) -> Message:
    """Returns the notice's message. If it is too long, the longest lines are cut."""
    limit = _LINE
    while sum(min(len(line), limit) + 1 for line in notice.lines) > _BODY and limit > 40:
        limit -= 10
    return Message(
        title=f"akash-ext {inert(notice.title, _TITLE)}",
        body="\n".join(inert(line, limit) for line in notice.lines),
        type="success" if notice.is_resolved else _TYPES[notice.severity],
    )


def inert(text: str, limit: int) -> str:
    """One line that holds no mention, link or markup for Discord, Slack or Telegram."""
    text = text if len(text) <= limit else text[: limit - 3] + "..."
    text = "".join(c if c.isprintable() else " " for c in text).translate(_LOOK_ALIKES)
    text = text.replace("||", "\u2223\u2223").replace("://", ":\u2215\u2215")
    return _LOOSE_UNDERSCORE.sub("\uff3f", text)
