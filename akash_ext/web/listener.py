"""An HTTP server on its own thread, with connection limits. It sets up no signals or logging."""

import asyncio
import socket
import ssl
import threading
from asyncio.sslproto import SSLProtocol
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from akash_ext.config import split_address
from akash_ext.errors import ConfigError
from akash_ext.threads import spawn

MAX_NEW, MAX_KEPT_ALIVE = 250, 750
SECONDS_PER_REQUEST: float = 10
# A dropped connection keeps its memory until the event loop's next iteration.
_ACCEPTS_IN_A_ROW = 16

_Pool = dict[int, tuple[socket.socket, asyncio.TimerHandle]]
MAX_HEADER_BYTES = 16 * 2**10
# Only requests whose clients have disconnected can reach this, since connections are capped lower.
_MAX_AT_ONCE = 2 * (MAX_NEW + MAX_KEPT_ALIVE)


class LimitedSocket(socket.socket):
    """A listening socket that drops slow connections, and the oldest when there are too many.

    Connections that have had a response are counted separately, so that idle new ones cannot evict
    them. The limits apply from `accept`, before the TLS handshake; uvicorn's own options apply only
    after it, and reject the newest connection instead of the oldest.
    """

    def __init__(self, listening: socket.socket) -> None:
        super().__init__(fileno=listening.detach())
        self._new: _Pool = {}
        self._kept_alive: _Pool = {}
        self._accepts = 0

    def accept(self) -> tuple[socket.socket, Any]:
        self._accepts += 1
        if self._accepts % (_ACCEPTS_IN_A_ROW + 1) == 0:
            raise BlockingIOError
        connection, address = super().accept()
        self._forget(connection.fileno())
        self._admit(connection, self._new, MAX_NEW)
        return connection, address

    def note_response(self, descriptor: int) -> None:
        if connection := self._forget(descriptor):
            self._admit(connection, self._kept_alive, MAX_KEPT_ALIVE)

    def _admit(self, connection: socket.socket, pool: _Pool, most: int) -> None:
        if len(pool) >= most:
            closed = (key for key, (each, _) in pool.items() if each.fileno() < 0)
            self._drop(next(closed, next(iter(pool))))
        descriptor = connection.fileno()
        deadline = asyncio.get_running_loop().call_later(
            SECONDS_PER_REQUEST, self._drop, descriptor
        )
        pool[descriptor] = connection, deadline

    def _drop(self, descriptor: int) -> None:
        if connection := self._forget(descriptor):
            # asyncio sees the end of the stream, and closes it.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _forget(self, descriptor: int) -> socket.socket | None:
        if entry := self._new.pop(descriptor, None) or self._kept_alive.pop(descriptor, None):
            entry[1].cancel()
        return entry[0] if entry else None


class _Tls(SSLProtocol):
    # One TLS record. The default allocates 256 KiB for each connection, before its first byte.
    max_size = 2**14


def protocol_for(listening: LimitedSocket, tls: ssl.SSLContext | None) -> Callable[..., object]:
    """Returns uvicorn's protocol factory.

    No public option sets the TLS buffer's size or reports a finished response to the socket, so
    this subclasses `SSLProtocol` and `H11Protocol`. pyproject.toml therefore bounds the versions of
    Python and uvicorn; run tests/web before raising either.
    """

    class Http(H11Protocol):
        def on_response_complete(self) -> None:
            if not self.transport.is_closing():
                listening.note_response(self.transport.get_extra_info("socket").fileno())
            super().on_response_complete()

    def protocol(**arguments: Any) -> asyncio.BaseProtocol:
        http = Http(**arguments)
        return _Tls(http.loop, http, tls, None, server_side=True) if tls else http  # type: ignore[arg-type]

    return protocol


class Listener:
    def __init__(
        self,
        key: str,
        address: str,
        app: ASGIApp,
        tls: ssl.SSLContext | None = None,
        **options: Any,
    ) -> None:
        """Binds the address. `key` names the setting in errors, and `options` go to uvicorn."""
        host, port = split_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = LimitedSocket(socket.create_server((host, port), family=family))
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (")[0]
            raise ConfigError(f"{key}: cannot listen on {address}: {cause}") from None
        # Accepted sockets inherit it. Without it a reply's body waits 40 ms behind its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        defaults: dict[str, Any] = {
            "log_config": None,
            "lifespan": "off",
            "loop": "asyncio",
            "http": protocol_for(self._socket, tls),
            "ws": "none",
            "proxy_headers": False,
            "server_header": False,
            "h11_max_incomplete_event_size": MAX_HEADER_BYTES,
            "limit_concurrency": _MAX_AT_ONCE,
        }
        self.server = uvicorn.Server(uvicorn.Config(app, **defaults | options))
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = spawn("http", lambda: self.server.run([self._socket]))

    def ask_to_stop(self) -> None:
        self.server.should_exit = self.server.force_exit = True

    def close(self) -> None:
        self.ask_to_stop()
        if self._thread:
            self._thread.join(0.25)
        else:
            self._socket.close()
