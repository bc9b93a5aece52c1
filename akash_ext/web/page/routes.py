"""`/` and `/leases/{dseq}`."""

import base64
import hashlib
import re
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from akash_ext.alerts.notices import cost, gpu_hours
from akash_ext.api.helpers import counted, format_amount, listed
from akash_ext.clock import minute_time
from akash_ext.reporting.period import gpu_lines, order_lines
from akash_ext.reporting.standing import Standing
from akash_ext.web.backend import Backend, Status
from akash_ext.web.page import formatting
from akash_ext.web.page.headline import Visibility, notices, visibility_of
from akash_ext.web.page.leases import deployment
from akash_ext.web.page.overview import overview

_MAX_DSEQ_LENGTH = 40
_LEASE_ID = re.compile(r"(?:akash1\w+/)?([0-9]+)(?:/[0-9]+){0,2}(?:/akash1\w+)?/?")


def page_routes(backend: Backend) -> list[Route]:
    world, folder = backend.world, files(__package__) / "templates"
    style, script = ((folder / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment = _environment()
    environment.globals |= {"style": Markup(style), "script": Markup(script)}
    headers = {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
            "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; "
            "frame-ancestors 'none'"
        ),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-store",
    }

    def standing() -> Standing | None:
        reporting = backend.reporting()
        return reporting.standing() if reporting else None

    def render(template: str, visibility: Visibility, root: str, view: dict[str, Any]) -> str:
        """Renders a page. Links are relative to `root`, since a proxy may add a path prefix."""
        return environment.get_template(template).render(
            view,
            root=root,
            visibility=visibility,
            now=world.clock(),
            cluster=world.cluster,
            role=_role(visibility.status),
            notices=list(notices(visibility.status, standing())),
            names=formatting.LeaseNames(world.lease_ids()),
            keep_days=backend.config.history.keep_days,
        )

    def front(request: Request) -> Response:
        if (dseq := _as_typed(request.query_params.get("dseq", ""))).isdecimal():
            return RedirectResponse(f"leases/{dseq}", 303)
        if dseq:
            return lease_page(dseq, "./")
        visibility = visibility_of(backend)
        html = render("overview.html", visibility, "./", overview(backend, visibility, standing()))
        return HTMLResponse(html, headers=headers)

    def lease(request: Request) -> Response:
        typed = request.path_params["dseq"]
        return lease_page(_as_typed(typed), "../" * (1 + typed.count("/")))

    def lease_page(dseq: str, root: str) -> Response:
        visibility = visibility_of(backend)
        view = deployment(world, visibility, dseq)
        status = 200 if view["cards"] else 503 if visibility.outdated else 404
        return HTMLResponse(render("lease.html", visibility, root, view), status, headers)

    return [Route("/", front), Route("/leases/{dseq:path}", lease)]


def _as_typed(text: str) -> str:
    """Returns the dseq of a whole or partial lease id, and any other text as it is."""
    match = _LEASE_ID.fullmatch(text := text.strip())
    return (match[1] if match else text)[:_MAX_DSEQ_LENGTH]


def _role(status: Status) -> str:
    if status.dry_run:
        return "dry run"
    if status.leading:
        return "leading"
    if status.other_owner:
        return "observing"
    return "standby" if status.other_leader else "not leading"


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=formatting.sanitize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        formatting.evidence,
        formatting.prose,
        formatting.span,
        minute_time,
        counted,
        listed,
        cost,
        gpu_hours,
        gpu_lines,
        order_lines,
    )
    environment.filters |= {each.__name__: each for each in filters}
    environment.globals |= {"version": version("akash-ext"), "amount": format_amount}
    return environment


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
