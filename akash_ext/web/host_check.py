"""Refuses requests whose `Host` header does not name the admin's listener.

Without this, any web page could point its own name at 127.0.0.1 and read our page through the
admin's browser (DNS rebinding). That attack needs a name, so every IP address is accepted.
"""

import socket
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from akash_ext.config import Config, split_address
from akash_ext.log import log
from akash_ext.text import clip, printable

_MISDIRECTED = 421
_SERVICE = "akash-ext"


class HostCheck:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, namespace = app, config.state.namespace
        bound, given = split_address(config.http.operator_listen)[0], config.http.operator_hosts
        own = ("localhost", socket.gethostname(), bound, _SERVICE, f"{_SERVICE}.{namespace}")
        self._names = {name.lower().rstrip(".") for name in (*own, *given)}
        self._services = (f".{namespace}.svc", f".{namespace}.svc.cluster.local")
        self._accepts = lru_cache(maxsize=64)(self._check)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._accepts(Headers(scope=scope).get("host", "localhost")):
            await self._app(scope, receive, send)
        else:
            text = "akash-ext: unknown host name. If it is ours, add it to http.operator_hosts.\n"
            await PlainTextResponse(text, _MISDIRECTED)(scope, receive, send)

    def _check(self, header: str) -> bool:
        """Returns whether the header names us. It is cached, so a refusal is logged once."""
        with suppress(ValueError):
            has_port = ":" in header.rpartition("]")[2]
            name = split_address(header if has_port else f"{header}:80")[0].rstrip(".")
            if name in self._names or name.endswith(self._services) or ip_address(name):
                return True
        log().warning(
            "request refused: its host is not in http.operator_hosts",
            host=clip(printable(header), 100),
        )
        return False
