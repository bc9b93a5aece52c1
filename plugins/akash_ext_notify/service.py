"""One apprise URL. The URL holds a token, so it is never shown or logged."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import blake2b
from typing import TYPE_CHECKING

from akash_ext import Notice, Unavailable
from akash_ext_notify.messages import message_for

if TYPE_CHECKING:
    from apprise import Apprise

_LOGGERS_THAT_SHOW_URLS = ("apprise", "urllib3.connectionpool", "urllib3.connection")
_handling_url = ContextVar("handling_url", default=False)


class Service:
    def __init__(self, url: str, origin: str) -> None:
        """`origin` says where the URL was set. Raises `ValueError` for a bad URL."""
        self._apprise, self._origin = _parse(url, origin), origin
        scheme = re.match(r"\w+(?=://)", url)
        self.masked = f"{scheme[0] if scheme else ''}://..."
        self.key = blake2b(url.encode(), digest_size=4).hexdigest()
        """Identifies it in stored state, whatever the order of the URLs."""

    def send(self, notice: Notice) -> None:
        message = message_for(notice)
        # The text of an exception may quote the URL.
        with suppress(Exception), _unlogged():
            if self._apprise.notify(message.body, message.title, message.type, "text"):
                return
        raise Unavailable(f"{self._origin} ({self.masked}) does not take messages")


def _parse(url: str, origin: str) -> "Apprise":
    try:
        import apprise
    except ImportError:
        install = f"{sys.executable} -m pip install apprise"
        raise ValueError(f"{origin} needs apprise: {install}") from None
    # With a time limit apprise sends on a pool of threads, which would delay our exit.
    asset = apprise.AppriseAsset(app_id="akash-ext", async_mode=False, service_timeout=0)
    service = apprise.Apprise(asset=asset)
    with suppress(Exception), _unlogged():
        if service.add(url) and len(service) == 1:
            return service
    raise ValueError(f"{origin} is not one URL that apprise understands")


def _is_not_about_our_url(_record: logging.LogRecord) -> bool:
    return not _handling_url.get()


@contextmanager
def _unlogged() -> Iterator[None]:
    """These libraries log URLs, and a script that embeds akash-ext may be recording their logs."""
    for name in _LOGGERS_THAT_SHOW_URLS:
        logging.getLogger(name).addFilter(_is_not_about_our_url)
    token = _handling_url.set(True)
    try:
        yield
    finally:
        _handling_url.reset(token)
