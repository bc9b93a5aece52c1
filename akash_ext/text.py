"""Makes untrusted text and errors safe to show."""

from collections.abc import Iterable
from difflib import get_close_matches

HIDDEN = "(hidden)"


def printable(text: str) -> str:
    """One line without control or direction characters, which could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, with a mark where it was cut."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= limit:
        return text
    return encoded[: limit - 3].decode(errors="ignore") + "..."


def describe_error(error: BaseException) -> str:
    """The innermost cause, which the layers of an HTTP library otherwise bury."""
    seen = {id(error)}
    while True:
        inner = error.__cause__ or getattr(error, "reason", None)
        inner = inner or next((a for a in error.args if isinstance(a, BaseException)), None)
        if not isinstance(inner, BaseException) or id(inner) in seen:
            break
        seen.add(id(error := inner))
    said = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return clip(printable(said), 300)


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def describe_crash(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """Describe an error from third-party code by its type and text."""
    try:
        said = hide(str(error), secrets)
    except Exception:
        said = ""
    return clip(printable(f"{type(error).__name__}: {said}" if said else type(error).__name__), 300)


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    nearest = get_close_matches(wrong[:200].lower(), list(valid), n=1, cutoff=0)
    return f"the nearest valid name is {nearest[0]!r}" if nearest else "there are no valid names"
