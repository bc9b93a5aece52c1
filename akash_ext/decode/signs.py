"""Reducing a termination message to the names of known phrases, so that it cannot be repeated."""

import re

# The runtime quotes the tenant's command in these, so they settle the matter: a command
# that is named like a driver error must not count as one.
_ABOUT_THE_COMMAND = {
    "command-not-found": rb"exec: .*(executable file not found|no such file or directory)",
    "command-not-executable": rb"exec: .*(permission denied|is a directory)",
}
_OTHERS = {
    "wrong-architecture": rb"exec format error",
    "cuda-too-new": rb"unsatisfied condition: cuda|requirement error",
    "driver-broken": (
        rb"nvml error|driver/library version mismatch|driver not loaded|driver error"
        rb"|nvidia-container-cli: (initialization|detection|device) error|libnvidia-ml\.so"
        rb"|unresolvable cdi devices"
    ),
    "out-of-memory-at-start": rb"oom-killed|memory limit too low",
}
# With any other reason the message is whatever the tenant's code wrote.
_WRITTEN_BY_THE_RUNTIME = ("StartError", "ContainerCannotRun")


def signs_in(reason: str | None, message: bytes) -> tuple[str, ...]:
    if reason not in _WRITTEN_BY_THE_RUNTIME:
        return ()
    text = message[:8192].lower()
    for name, phrase in _ABOUT_THE_COMMAND.items():
        if re.search(phrase, text):
            return (name,)
    before_command = text.partition(b"exec: ")[0]
    return tuple(name for name, phrase in _OTHERS.items() if re.search(phrase, before_command))
