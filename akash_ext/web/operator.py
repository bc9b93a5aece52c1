"""The operator's listener. It has no authentication, so it belongs on a trusted network."""

from starlette.applications import Starlette

from akash_ext.runtime.runtime import Runtime
from akash_ext.web import bid, corrected_status, health, metrics, page
from akash_ext.web.listener import Listener


def operator_listener(runtime: Runtime) -> Listener:
    parts = (page, health, metrics, corrected_status, bid)
    app = Starlette(routes=[route for part in parts for route in part.routes(runtime)])
    return Listener("http.operator_listen", runtime.config.http.operator_listen, app)
