"""`/metrics`. No label of ours holds a namespace, pod or owner, so tenants cannot add series."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from akash_ext.web.backend import Backend
from akash_ext.web.operator.counters import Codes, Counts
from akash_ext.web.operator.gauges import Gauges
from akash_ext.web.operator.plugin_metrics import with_plugins_metrics

# The one that every Prometheus since 2.0 reads.
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class _Everything(Collector):
    """In place of the global registry: two hosts can share a process."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._counts = Counts(codes := Codes(), backend.config.actions.allow)
        self._gauges = Gauges(backend, codes)
        backend.journal.change_listeners.append(self._counts.note_change)
        backend.journal.action_listeners.append(self._counts.note_action)

    def collect(self) -> Iterator[Metric]:
        ours = [*self._counts.collect(), *self._gauges.collect()]
        return with_plugins_metrics(ours, self._backend.plugin_metrics())


def routes(backend: Backend) -> list[Route]:
    registry = CollectorRegistry()
    registry.register(_Everything(backend))

    def metrics(_request: Request) -> Response:
        return Response(generate_latest(registry), media_type=_TEXT_FORMAT)

    return [Route("/metrics", metrics)]
