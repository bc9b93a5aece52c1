"""Running a program that may hang for ever, even through SIGKILL."""

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

_MOST_OUTPUT_BYTES = 2**20
_POLL_SECONDS = 0.05
_DYING_SECONDS = 0.5


class Output(NamedTuple):
    text: str
    status: int | None
    """`None` if it did not end in time."""


class Child:
    """One process at a time: callers of a stuck driver pile up in the kernel."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def run(self, command: list[str]) -> Output:
        """Raises `OSError` if the program cannot be started."""
        if self._closed or self._is_stuck():
            return Output("", None)
        self._process = process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdout
        with process.stdout:
            output = self._collect(process, process.stdout.fileno())
        self._kill()
        return output

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _is_stuck(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(_DYING_SECONDS)
            return False
        return True

    def _collect(self, process: subprocess.Popen[bytes], fd: int) -> Output:
        data, deadline = b"", time.monotonic() + self._timeout
        while time.monotonic() < deadline and not self._closed:
            status = process.poll()
            ready = select.select([fd], [], [], _POLL_SECONDS)[0]
            if ready and len(data) < _MOST_OUTPUT_BYTES and (chunk := os.read(fd, 2**16)):
                data += chunk
            elif status is not None:
                return Output(data.decode(errors="replace"), status)
            elif ready:
                time.sleep(_POLL_SECONDS)
        return Output(data.decode(errors="replace"), None)

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
