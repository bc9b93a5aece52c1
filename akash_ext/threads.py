"""Threads that cannot keep the process alive, since neither plugins nor sockets can be stopped."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"akash-ext {name}", daemon=True)
    thread.start()
    return thread


def attempt(name: str, work: Callable[[], T]) -> Future[T]:
    """Run `work` aside. The future holds whatever it raises, `SystemExit` included."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    spawn(name, run)
    return future
