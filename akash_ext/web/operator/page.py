"""The troubleshooting page at `/`: one read-only document that needs nothing else."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.resources import files

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from akash_ext.text import clip, printable
from akash_ext.web.backend import Backend
from akash_ext.web.operator.page_view import view

MAX_TEXT_BYTES = 1000


def routes(backend: Backend) -> list[Route]:
    folder = files(__package__) / "templates"
    style, script = ((folder / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment = _environment()
    headers = {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
            "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
            "frame-ancestors 'none'"
        ),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-store",
    }

    def page(_request: Request) -> Response:
        template = environment.get_template("page.html")
        html = template.render(view(backend), style=Markup(style), script=Markup(script))
        return HTMLResponse(html, headers=headers)

    return [Route("/", page)]


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_fit_to_show,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"age": _age, "utc": _utc}
    return environment


def _fit_to_show(value: object) -> object:
    """Applied to every value, so that no field can be forgotten."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return clip(printable(value[: MAX_TEXT_BYTES + 1]), MAX_TEXT_BYTES)
    return value


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _utc(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _age(time: datetime, now: datetime) -> str:
    seconds = max(0, int((now - time).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"
