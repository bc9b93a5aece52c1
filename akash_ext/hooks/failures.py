"""What a plugin's code raised, in one line: the error, where it was raised, and its cause."""

import sys
from collections.abc import Sequence
from pathlib import Path
from traceback import walk_tb

from akash_ext.hooks.timed_calls import Late
from akash_ext.text import describe_crash

_NOT_THE_PLUGIN = {"akash_ext", "pluggy", "msgspec", *sys.stdlib_module_names}


def describe_failure(error: BaseException, secrets: Sequence[str] = ()) -> str:
    if isinstance(error, Late):
        return str(error)
    said = describe_crash(error, secrets) + _place(error)
    if (cause := _first_cause(error)) is not error:
        said += f", caused by {describe_crash(cause, secrets)}{_place(cause)}"
    return said


def _first_cause(error: BaseException) -> BaseException:
    """It stops at `from None`, by which an author keeps a password out of the log."""
    chain = [error]
    while True:
        last = chain[-1]
        inner = last.__cause__ if last.__suppress_context__ else last.__context__
        if inner is None or inner in chain:
            return last
        chain.append(inner)


def _place(error: BaseException) -> str:
    """The last line of the plugin's own package, and not of a library that it called."""
    frames = [
        (package, f" ({Path(frame.f_code.co_filename).name}, line {line})")
        for frame, line in walk_tb(error.__traceback__)
        if (package := str(frame.f_globals.get("__name__")).partition(".")[0])
        not in _NOT_THE_PLUGIN
    ]
    return next((place for package, place in reversed(frames) if package == frames[0][0]), "")
