"""Reducing a termination message to the names of known phrases, so that it cannot be repeated."""

import re

import msgspec
from msgspec import Raw

# From one of these on, the runtime quotes the tenant's command, mount or user. A path that is
# named like a driver error must not count as one.
_QUOTES_THE_TENANT = re.compile(r"exec: |exec /|error mounting|chdir to cwd|to find user")
_ABOUT_THE_COMMAND = {
    "wrong-architecture": re.compile("exec format error"),
    "command-not-found": re.compile("executable file not found|no such file or directory"),
    "command-not-executable": re.compile("permission denied|is a directory"),
}
_OTHERS = {
    "wrong-architecture": re.compile("exec format error"),
    "cuda-too-new": re.compile("unsatisfied condition: cuda|requirement error"),
    "driver-broken": re.compile(
        r"nvml error|driver/library version mismatch|driver not loaded|driver error"
        r"|nvidia-container-cli: (initialization|detection|device) error|libnvidia-ml\.so"
        r"|unresolvable cdi devices"
    ),
    "out-of-memory-at-start": re.compile("oom-killed|memory limit too low"),
}
# With any other reason the message is whatever the tenant's code wrote.
_WRITTEN_BY_THE_RUNTIME = ("StartError", "ContainerCannotRun")


def signs_in(reason: str | None, message: Raw) -> tuple[str, ...]:
    """`message` is still JSON, and is decoded only where the runtime wrote it."""
    if reason not in _WRITTEN_BY_THE_RUNTIME:
        return ()
    try:
        text = msgspec.json.decode(message, type=str).lower()
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ()
    quote = _QUOTES_THE_TENANT.search(text)
    own_words, quoted = (text[: quote.start()], text[quote.start() :]) if quote else (text, "")
    signs = _found(_OTHERS, own_words)
    return signs or (_found(_ABOUT_THE_COMMAND, quoted)[:1] if quoted.startswith("exec") else ())


def _found(phrases: dict[str, re.Pattern[str]], text: str) -> tuple[str, ...]:
    return tuple(name for name, phrase in phrases.items() if phrase.search(text))
