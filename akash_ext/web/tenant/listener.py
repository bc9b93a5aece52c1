"""The tenants' listener. It faces the internet, and has one route."""

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from akash_ext.config import HttpConfig
from akash_ext.sources.world import World
from akash_ext.web.listener import Listener
from akash_ext.web.tenant.pods import STALE_HEADER, PodsEndpoint, json_response
from akash_ext.web.tenant.signature import require_ripemd160
from akash_ext.web.tenant.tls import RenewingTls

_SETTING = "http.tenant_listen"


def tenant_listener(http: HttpConfig, world: World, has_started: Callable[[], bool]) -> Listener:
    """`has_started` tells whether the stored history has been loaded. Raises `ConfigError`."""
    require_ripemd160(_SETTING)
    tls = (
        RenewingTls(http.tenant_cert_file, http.tenant_key_file) if http.tenant_cert_file else None
    )
    app = _app(PodsEndpoint(world, has_started, http.tenant_requests_per_second))
    # An access log would be a write for each request that a stranger cares to send.
    return Listener(
        _SETTING, http.tenant_listen, app, tls.context if tls else None, access_log=False
    )


def _app(pods: PodsEndpoint) -> ASGIApp:
    route = Route("/lease/{dseq}/{gseq}/{oseq}/pods", pods.get)
    app = Starlette(routes=[route], exception_handlers={HTTPException: _as_the_gateway_errs})
    # Behind a proxy that ends TLS, a redirect would send the token on in plain text.
    app.router.redirect_slashes = False
    # Any origin will do: the token travels in a header, which a browser never adds by itself.
    return CORSMiddleware(
        app,
        allow_origins=["*"],
        allow_headers=["Authorization"],
        expose_headers=["Retry-After", STALE_HEADER],
    )


async def _as_the_gateway_errs(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return json_response({"message": error.detail}, error.status_code, dict(error.headers or {}))
