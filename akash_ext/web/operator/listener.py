"""The operator's listener. It has no authentication, so it belongs on a trusted network."""

from starlette.applications import Starlette

from akash_ext.web.backend import Backend
from akash_ext.web.listener import Listener
from akash_ext.web.operator import bid, corrected_status, health, metrics
from akash_ext.web.operator.page import routes as page


def operator_listener(backend: Backend) -> Listener:
    parts = (page, health, metrics, corrected_status, bid)
    app = Starlette(routes=[route for part in parts for route in part.routes(backend)])
    return Listener("http.operator_listen", backend.config.http.operator_listen, app)
