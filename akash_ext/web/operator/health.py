"""`/healthz`, `/readyz` and `/findings`."""

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from akash_ext.api.report import FORMAT, Row, finding_row, source_row, time_or_null, worst_first
from akash_ext.hooks.tracker import Tracked
from akash_ext.web.backend import Backend


def routes(backend: Backend) -> list[Route]:
    async def healthz(_request: Request) -> Response:
        if backend.status().stuck:
            return PlainTextResponse("the loop is stuck\n", 503)
        return PlainTextResponse("ok\n")

    async def readyz(_request: Request) -> Response:
        status = backend.status()
        if reason := status.not_ready:
            return PlainTextResponse(f"{reason}\n", 503)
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
