"""Daemon threads, since neither a plugin nor a blocked socket can be stopped."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from akash_ext.errors import InputError, Unavailable
from akash_ext.log import log
from akash_ext.rates import backoff

Worker = Callable[[threading.Event], None]
"""Runs until the event is set."""


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"akash-ext {name}", daemon=True)
    thread.start()
    return thread


def side_by_side(name: str, works: Iterable[Callable[[], object]]) -> None:
    """Run each on a thread and wait for all. Raises what the first that failed has raised."""
    errors: list[BaseException] = []

    def run(work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    for thread in [spawn(name, partial(run, work)) for work in works]:
        thread.join()
    if errors:
        raise errors[0]


def spawn_worker(name: str, worker: Worker, stop: threading.Event) -> threading.Thread:
    """Run a worker, and restart it after a crash, or the facts that it reads would go stale."""

    def run() -> None:
        while not stop.is_set():
            try:
                return worker(stop)
            except Exception:
                log().exception("internal error; this is a bug in akash-ext")
                stop.wait(5)

    return spawn(name, run)


def keep_trying(
    stop: threading.Event,
    attempt: Callable[[], float | None],
    on_error: Callable[[Exception], None] = lambda error: None,
    *,
    longest: float = 10,
    steady: float = 30,
) -> bool:
    """Repeat `attempt` until it is done or `stop` is set. Returns whether it is done.

    `attempt` returns the seconds until the next call, or `None` when done. Consecutive failures
    back off, unless the attempt had lasted `steady` seconds.
    """
    failures = 0
    while True:
        began = time.monotonic()
        try:
            pause, failures = attempt(), 0
        except (Unavailable, InputError) as error:
            if stop.is_set():
                return False
            on_error(error)
            failures = 1 if time.monotonic() - began > steady else failures + 1
            pause = backoff(failures, first=0.25, longest=longest, jitter=True)
        if pause is None or stop.wait(pause):
            return pause is None
