"""`/metrics`. No label holds a namespace, a pod or an owner, so tenants cannot add series."""

from prometheus_client import CollectorRegistry, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from akash_ext.runtime.runtime import Runtime
from akash_ext.web.metrics_counts import Codes, Counts
from akash_ext.web.metrics_gauges import Gauges

# The one that every Prometheus since 2.0 reads.
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def routes(runtime: Runtime) -> list[Route]:
    # Not the global registry: two hosts can share a process.
    registry, codes = CollectorRegistry(), Codes()
    counts = Counts(codes, runtime.config.actions.allow)
    runtime.journal.change_listeners.append(counts.note_change)
    runtime.journal.action_listeners.append(counts.note_action)
    registry.register(counts)
    registry.register(Gauges(runtime, codes))

    def metrics(_request: Request) -> Response:
        return Response(generate_latest(registry), media_type=_TEXT_FORMAT)

    return [Route("/metrics", metrics)]
