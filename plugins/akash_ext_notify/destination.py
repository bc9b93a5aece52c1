"""One URL to which messages go. The URL itself is never shown."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from typing import TYPE_CHECKING

from akash_ext_notify.messages import Message

if TYPE_CHECKING:
    from apprise import Apprise

# A message that the service will never take must not block those behind it for ever.
_BLOCKS_SECONDS = 3600
# The host offers a waiting message every 30 s, unless it has dropped it.
_DROPPED_SECONDS = 300
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.5, 30
_TALKATIVE_LOGGERS = ("apprise", "urllib3.connectionpool", "urllib3.connection")
_handling_url = ContextVar("handling_url", default=False)


class Destination:
    def __init__(self, url: str, name: str) -> None:
        """Raises `ValueError`. `name` says where the URL was set."""
        self._service = _service(url, name)
        scheme = re.match(r"\w+(?=://)", url.strip())
        self.masked = f"{scheme[0] if scheme else ''}://..."
        self.key = blake2b(url.strip().encode(), digest_size=4).hexdigest()
        """Tells it from the others in stored state, whatever their order."""
        self.error = f"{name} ({self.masked}) does not take messages"
        self.failures = 0
        self._rest_until = 0.0
        self._refused: dict[str, float] = {}
        """By id, when each message that it has yet to take was first refused."""
        self._offered: dict[str, float] = {}
        """When each of those was last offered."""

    def deliver(self, id: str, message: Message) -> bool:
        """Gives whether it was taken. One that was not holds up the later ones."""
        now = self._offered[id] = time.monotonic()
        self._offered = {
            each: at
            for each, at in self._offered.items()
            if each == id or (each in self._refused and now - at < _DROPPED_SECONDS)
        }
        self._refused = {each: at for each, at in self._refused.items() if each in self._offered}
        blocking = (each for each, at in self._refused.items() if now - at < _BLOCKS_SECONDS)
        if id not in self._refused and any(blocking):
            return False
        if now < self._rest_until:
            return False
        if self._send(message):
            self._refused.pop(id, None)
            self.failures = 0
            return True
        is_first = self._refused.setdefault(id, now) + _BLOCKS_SECONDS > now
        rest = _FIRST_REST_SECONDS * 2 ** min(self.failures, 10)
        self._rest_until = time.monotonic() + min(rest, _LONGEST_REST_SECONDS) * is_first
        self.failures += 1
        return False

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
