"""What a client that asks for nothing may use up. It counts from `accept`, before TLS."""

import asyncio
import socket
import ssl
from asyncio.sslproto import SSLProtocol
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_NEW, MAX_KEPT_ALIVE = 250, 750
SECONDS_PER_REQUEST: float = 10
# A connection that is dropped keeps its memory until the event loop comes round.
_ACCEPTS_IN_A_ROW = 16

_Pool = dict[int, tuple[socket.socket, asyncio.TimerHandle]]


class LimitedSocket(socket.socket):
    """A listening socket that drops connections which are too slow, or the oldest of too many.

    Those that have had an answer are counted apart, so that silent ones cannot push them out.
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

    def note_answer(self, descriptor: int) -> None:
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
    # One TLS record. asyncio's own takes 256 KiB for each connection, before its first byte.
    max_size = 2**14


def protocol_for(listening: LimitedSocket, tls: ssl.SSLContext | None) -> Callable[..., object]:
    """What uvicorn calls for each connection."""

    class Http(H11Protocol):
        def on_response_complete(self) -> None:
            if not self.transport.is_closing():
                listening.note_answer(self.transport.get_extra_info("socket").fileno())
            super().on_response_complete()

    def protocol(**arguments: Any) -> asyncio.BaseProtocol:
        http = Http(**arguments)
        return _Tls(http.loop, http, tls, None, server_side=True) if tls else http  # type: ignore[arg-type]

    return protocol
