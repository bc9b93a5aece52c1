"""The admin's listener: the page, health checks, metrics, `/status` and the bid screen.

It has no authentication, so it belongs on a trusted network.
"""

import asyncio
import re
from datetime import timedelta
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from akash_ext.api.facts import is_possible
from akash_ext.api.report import FORMAT, Row, finding_row, source_row, time_or_null, worst_first
from akash_ext.errors import InputError
from akash_ext.hooks.tracker import Tracked
from akash_ext.log import log
from akash_ext.sources.provider.bids import decode_price_request
from akash_ext.text import clip, printable
from akash_ext.web.backend import Backend
from akash_ext.web.host_check import HostCheck
from akash_ext.web.listener import Listener
from akash_ext.web.metrics import metrics_routes
from akash_ext.web.page.routes import page_routes

_FIGURES = ("cpu", "gpu", "memory", "storage_ephemeral")
MAX_BODY_BYTES = 64 * 2**10
_BODY_SECONDS = 2
_LONGEST_PERIOD = 400 * 86_400
_OWNER = re.compile(r"[a-z0-9]{1,90}")
# The provider drops a refused order's reservation once the price script has exited.
_UNTIL_DROPPED_SECONDS = 0.05


def operator_listener(backend: Backend) -> Listener:
    parts = (
        page_routes,
        _health_routes,
        metrics_routes,
        _period_routes,
        _status_routes,
        bid_routes,
    )
    app = Starlette(routes=[route for part in parts for route in part(backend)])
    address = backend.config.http.operator_listen
    return Listener("http.operator_listen", address, HostCheck(app, backend.config))


def _health_routes(backend: Backend) -> list[Route]:
    async def healthz(_request: Request) -> Response:
        if backend.status().stuck:
            return PlainTextResponse("the loop is stuck\n", 503)
        return PlainTextResponse("ok\n")

    async def readyz(_request: Request) -> Response:
        status = backend.status()
        if reason := status.not_ready:
            return PlainTextResponse(f"{reason}\n", 503)
        if status.other_owner:
            return PlainTextResponse("observing\n")
        return PlainTextResponse("standing by\n" if status.other_leader else "ok\n")

    def findings(_request: Request) -> Response:
        opened = backend.status().tracked
        opened.sort(key=lambda tracked: worst_first(tracked.finding))
        document = {
            "format": FORMAT,
            "sources": [source_row(source) for source in backend.world.sources.values()],
            "findings": [_tracked_row(tracked) for tracked in opened],
        }
        return Response(msgspec.json.encode(document), media_type="application/json")

    return [Route("/healthz", healthz), Route("/readyz", readyz), Route("/findings", findings)]


def _tracked_row(tracked: Tracked) -> Row:
    opened_at = time_or_null(tracked.opened_at)
    row = finding_row(tracked.finding)
    return row | {"opened_at": opened_at, "escalation": tracked.escalation}


def _period_routes(backend: Backend) -> list[Route]:
    """For `akash-ext report`, since the stored sums lag behind the leader's. It is not public."""

    def period(request: Request) -> Response:
        reporting, status, now = backend.reporting(), backend.status(), backend.world.clock()
        if not reporting or not status.leading or status.identity != request.path_params["leader"]:
            return PlainTextResponse("this replica is not that leader\n", 404)
        since = now - timedelta(seconds=min(request.path_params["seconds"], _LONGEST_PERIOD))
        return Response(msgspec.json.encode(reporting.period(since, now)))

    return [Route("/period/{leader}/{seconds:int}", period)]


def _status_routes(backend: Backend) -> list[Route]:
    """`/status`: the provider's own document, with its impossible figures corrected."""

    def status(_request: Request) -> Response:
        document = backend.status_document()
        if document is None:
            cause = backend.world.sources["provider"].error
            return PlainTextResponse(f"the provider's /status is unknown: {cause}\n", 503)
        try:
            return Response(corrected(document), media_type="application/json")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return PlainTextResponse(f"the provider's /status cannot be read: {error}\n", 502)

    return [Route("/status", status)]


def corrected(document: bytes) -> bytes:
    """Corrects impossible figures in a `/status` body that `decode_status` has accepted.

    A correct body is returned byte for byte.
    """
    status = msgspec.json.decode(document)
    available = status["cluster"]["inventory"].get("available", {})
    changes = 0
    for node in available.get("nodes") or ():
        # Before v0.5 a node is its available amounts and nothing else.
        amounts, limits = node.get("available") or node, node.get("allocatable") or {}
        changes += sum(_correct(amounts, figure, limits.get(figure)) for figure in _FIGURES)
    changes += sum(_correct(pool, "size", None) for pool in available.get("storage") or ())
    return msgspec.json.encode(status) if changes else document


def _correct(amounts: dict[str, Any], key: str, limit: float | None) -> bool:
    if is_possible(figure := amounts.get(key, 0), limit):
        return False
    amounts[key] = max(0, limit or 0) if is_possible(figure, None) else 0
    return bool(amounts[key] != figure)


class _TooLarge(Exception):
    pass


def bid_routes(backend: Backend) -> list[Route]:
    """`POST /bid`, called by the price script's wrapper, which bids on any answer but our 403."""

    async def bid(request: Request) -> Response:
        try:
            order = decode_price_request(await _body(request), _owner(request))
        except _TooLarge:
            return _reply(413, f"the body is over {MAX_BODY_BYTES >> 10} KiB")
        except (TimeoutError, ClientDisconnect):
            return _reply(408, f"the body did not arrive within {_BODY_SECONDS} s")
        except InputError as error:
            return _reply(400, clip(printable(str(error)), 300))
        if (reason := await run_in_threadpool(backend.screen, order)) is None:
            return _reply(200, "bid")
        asyncio.get_running_loop().call_later(_UNTIL_DROPPED_SECONDS, refused, order.owner, reason)
        return _reply(403, reason)

    def refused(owner: str | None, reason: str) -> None:
        if backend.world.cluster.dropped is None:
            backend.read_status_soon()
        log().info("bid refused", owner=owner, reason=reason)

    return [Route("/bid", bid, methods=["POST"])]


async def _body(request: Request) -> bytes:
    body = bytearray()
    async with asyncio.timeout(_BODY_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise _TooLarge
    return bytes(body)


def _owner(request: Request) -> str | None:
    owner = request.headers.get("X-Akash-Owner", "").strip().lower()
    if owner and not _OWNER.fullmatch(owner):
        raise InputError("X-Akash-Owner is not an address")
    return owner or None


def _reply(status: int, text: str) -> Response:
    """Returns a reply whose prefix lets the wrapper tell our refusal from a proxy's."""
    headers = {"X-Content-Type-Options": "nosniff"}
    return PlainTextResponse(f"akash-ext: {text}\n", status, headers)
