"""An HTTP server on a thread of its own, which leaves signals and logging to its embedder."""

import socket
import ssl
import threading
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from akash_ext.config import split_address
from akash_ext.errors import ConfigError
from akash_ext.threads import spawn
from akash_ext.web.connections import MAX_KEPT_ALIVE, MAX_NEW, LimitedSocket, protocol_for

MAX_HEADER_BYTES = 16 * 2**10
# Only requests whose clients have gone can reach this, since connections are dropped before.
_MAX_AT_ONCE = 2 * (MAX_NEW + MAX_KEPT_ALIVE)


class Listener:
    def __init__(
        self,
        key: str,
        address: str,
        app: ASGIApp,
        tls: ssl.SSLContext | None = None,
        **options: Any,
    ) -> None:
        """Binds at once. `key` names the setting, for errors; `options` are uvicorn's."""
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
