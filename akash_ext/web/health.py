"""`/healthz`, `/readyz` and `/findings`."""

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from akash_ext.engine import rows
from akash_ext.runtime.runtime import Runtime
from akash_ext.state.records import Incident


def routes(runtime: Runtime) -> list[Route]:
    async def healthz(_request: Request) -> Response:
        if runtime.stuck:
            return PlainTextResponse("the loop is stuck\n", 503)
        return PlainTextResponse("ok\n")

    async def readyz(_request: Request) -> Response:
        if reason := runtime.not_ready:
            return PlainTextResponse(f"{reason}\n", 503)
        return PlainTextResponse("standing by\n" if runtime.election.other_leader else "ok\n")

    def findings(_request: Request) -> Response:
        incidents = runtime.engine.open_incidents if runtime.engine else []
        incidents.sort(key=lambda incident: rows.worst_first(incident.finding))
        document = {
            "format": rows.FORMAT,
            "sources": [rows.source_row(source) for source in runtime.world.sources.values()],
            "findings": [_incident_row(incident) for incident in incidents],
        }
        return Response(msgspec.json.encode(document), media_type="application/json")

    return [Route("/healthz", healthz), Route("/readyz", readyz), Route("/findings", findings)]


def _incident_row(incident: Incident) -> rows.Row:
    opened_at = rows.time_or_null(incident.opened_at)
    row = rows.finding_row(incident.finding)
    return row | {"opened_at": opened_at, "escalation": incident.escalation}
