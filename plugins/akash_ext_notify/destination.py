"""One URL and the messages that it has yet to take. The URL itself is never shown."""

import logging
import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from akash_ext_notify.messages import Message

if TYPE_CHECKING:
    from apprise import Apprise

_MAX_WAITING = 100
# A message that the service will never take must not block those behind it for ever.
_STALE_SECONDS = 3600
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.5, 30
_TALKATIVE_LOGGERS = ("apprise", "urllib3.connectionpool", "urllib3.connection")
_handling_url = ContextVar("handling_url", default=False)


class Destination:
    def __init__(self, url: str, name: str) -> None:
        """Raises `ValueError`. `name` says where the URL was set."""
        self._service = _service(url, name)
        scheme = re.match(r"\w+(?=://)", url.strip())
        self.masked = f"{scheme[0] if scheme else ''}://..."
        self.failures = 0
        self._name = name
        self._waiting: deque[tuple[float, Message]] = deque(maxlen=_MAX_WAITING)
        self._rest_until = 0.0

    @property
    def error(self) -> str | None:
        return f"{self._name} ({self.masked}) does not take messages" if self._waiting else None

    def add(self, message: Message) -> None:
        self._waiting.append((time.monotonic(), message))

    def flush(self) -> None:
        """Send in order, up to the first failure."""
        while len(self._waiting) > 1 and time.monotonic() - self._waiting[0][0] > _STALE_SECONDS:
            self._waiting.popleft()
        while self._waiting and time.monotonic() >= self._rest_until:
            if self._send(self._waiting[0][1]):
                self._waiting.popleft()
                self.failures = 0
            else:
                rest = _FIRST_REST_SECONDS * 2 ** min(self.failures, 10)
                self._rest_until = time.monotonic() + min(rest, _LONGEST_REST_SECONDS)
                self.failures += 1

    def _send(self, message: Message) -> bool:
        try:
            with _unlogged():
                return bool(self._service.notify(message.body, message.title, message.type, "text"))
        except Exception:
            # Its text may quote the URL.
            return False


def _service(url: str, name: str) -> "Apprise":
    try:
        import apprise
    except ImportError:
        raise ValueError(f"{name} needs apprise: {sys.executable} -m pip install apprise") from None
    # With a time limit apprise sends on a pool of threads, which would delay our exit.
    asset = apprise.AppriseAsset(app_id="akash-ext", async_mode=False, service_timeout=0)
    service = apprise.Apprise(asset=asset)
    try:
        with _unlogged():
            understood = service.add(url.strip())
    except Exception:
        understood = False
    if not understood or len(service) != 1:
        raise ValueError(f"{name} is not one URL that apprise understands")
    return service


def _is_not_about_our_url(_record: logging.LogRecord) -> bool:
    return not _handling_url.get()


@contextmanager
def _unlogged() -> Iterator[None]:
    """These libraries log URLs, and a script that embeds us may be listening."""
    for name in _TALKATIVE_LOGGERS:
        logging.getLogger(name).addFilter(_is_not_about_our_url)
    token = _handling_url.set(True)
    try:
        yield
    finally:
        _handling_url.reset(token)
