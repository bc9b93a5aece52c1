"""`/metrics`. No label holds a namespace, a pod or an owner, so tenants cannot add series."""

from prometheus_client import CollectorRegistry, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from akash_ext.web.backend import Backend
from akash_ext.web.operator.counters import Codes, Counts
from akash_ext.web.operator.gauges import Gauges

# The one that every Prometheus since 2.0 reads.
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def routes(backend: Backend) -> list[Route]:
    # Not the global registry: two hosts can share a process.
    registry, codes = CollectorRegistry(), Codes()
    counts = Counts(codes, backend.config.actions.allow)
    backend.journal.change_listeners.append(counts.note_change)
    backend.journal.action_listeners.append(counts.note_action)
    registry.register(counts)
    registry.register(Gauges(backend, codes))

    def metrics(_request: Request) -> Response:
        return Response(generate_latest(registry), media_type=_TEXT_FORMAT)

    return [Route("/metrics", metrics)]
