"""The tenants' listener. It faces the internet, and has one route."""

import os
import ssl
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from akash_ext.config import HttpConfig
from akash_ext.errors import ConfigError
from akash_ext.log import log
from akash_ext.sources.world import World
from akash_ext.web.listener import Listener
from akash_ext.web.tenant.pods import STALE_HEADER, PodsEndpoint, json_response
from akash_ext.web.tenant.tokens import require_ripemd160

_SETTING = "http.tenant_listen"
_CERT, _KEY = "http.tenant_cert_file", "http.tenant_key_file"


def tenant_listener(http: HttpConfig, world: World, has_started: Callable[[], bool]) -> Listener:
    """Binds the tenants' listener, or raises `ConfigError`.

    `has_started` returns whether the stored history has been loaded.
    """
    require_ripemd160(_SETTING)
    tls = (
        RenewingTls(http.tenant_cert_file, http.tenant_key_file) if http.tenant_cert_file else None
    )
    app = _app(PodsEndpoint(world, has_started, http.tenant_requests_per_second))
    # An access log would let anyone on the internet cause a write with each request.
    return Listener(
        _SETTING, http.tenant_listen, app, tls.context if tls else None, access_log=False
    )


def _app(pods: PodsEndpoint) -> ASGIApp:
    route = Route("/lease/{dseq}/{gseq}/{oseq}/pods", pods.get)
    app = Starlette(routes=[route], exception_handlers={HTTPException: _gateway_style_error})
    # Behind a proxy that ends TLS, a redirect would send the token on in plain text.
    app.router.redirect_slashes = False
    # Any origin is safe: the token is sent in a header, which a browser never adds by itself.
    return CORSMiddleware(
        app,
        allow_origins=["*"],
        allow_headers=["Authorization"],
        expose_headers=["Retry-After", STALE_HEADER],
    )


async def _gateway_style_error(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return json_response({"message": error.detail}, error.status_code, dict(error.headers or {}))


class RenewingTls:
    """A TLS context that reloads its certificate and key when they change.

    It checks the files on each handshake, and keeps the previous pair if the new one is unusable.
    """

    def __init__(self, cert_file: str, key_file: str) -> None:
        """Raises `ConfigError`."""
        self._files = {_CERT: cert_file, _KEY: key_file}
        self._seen = self._versions()
        self.context = self._current = self._load()
        self.context.sni_callback = self._on_handshake

    def _on_handshake(self, connection: ssl.SSLObject, _name: str | None, _first: object) -> None:
        if (versions := self._versions()) != self._seen:
            self._seen = versions
            try:
                self._current = self._load()
                log().info("tenant certificate renewed", file=self._files[_CERT])
            except ConfigError as error:
                log().warning("keeping the old tenant certificate", cause=str(error))
        connection.context = self._current

    def _versions(self) -> list[object]:
        return [_version(path) for path in self._files.values()]

    def _load(self) -> ssl.SSLContext:
        for setting, path in self._files.items():
            _require_readable(setting, path)
        cert, key = self._files.values()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(cert, key, password=self._refuse_passphrase)
        except OSError as error:
            if "MISMATCH" in str(error) or "NO_CERTIFICATE_ASSIGNED" in str(error):
                raise ConfigError(f"{_KEY}: {key} is not the key of {cert}") from None
            problem = f"{cert} and {key} are not a usable certificate and key in PEM form"
            raise ConfigError(f"{_CERT} and {_KEY}: {problem}") from None
        return context

    def _refuse_passphrase(self) -> str:
        # Without this OpenSSL would ask for it on the terminal, and wait.
        raise ConfigError(f"{_KEY}: {self._files[_KEY]} has a passphrase; give a key without one")


def _require_readable(setting: str, path: str) -> None:
    try:
        open(path, "rb").close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{setting}: cannot read {path}: {cause}") from None


def _version(path: str) -> object:
    """Returns a value that changes with the file.

    It follows symlinks, since Kubernetes updates a mounted Secret by swapping one.
    """
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size
