"""Checks of an Event's text that several test files share."""

import re

_EXPLANATION = re.compile(r"(?P<cause>.+?) Next step: .+? Side: (?P<side>\w+)\.(?P<facts>.*)")


def assert_explains(note, *causes, side):
    """The note has these phrases in its cause, then a next step, then this side.

    Returns the rest of the note.
    """
    __tracebackhide__ = True
    parts = _EXPLANATION.fullmatch(note)
    assert parts, f"no cause, next step and side, in that order: {note}"
    assert [cause for cause in causes if cause not in parts["cause"]] == [], note
    assert "exit code" not in parts["cause"], note
    assert parts["side"] == side, note
    return parts["facts"]


def assert_describes_the_exit(facts, code):
    __tracebackhide__ = True
    assert re.search(rf"exit code {code}\b.*restart count \d+.*ran for \w", facts), facts
