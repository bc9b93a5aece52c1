"""`/status`: the provider's own document, with its impossible figures corrected."""

from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from akash_ext.api.facts import is_possible
from akash_ext.web.backend import Backend

_FIGURES = ("cpu", "gpu", "memory", "storage_ephemeral")


def routes(backend: Backend) -> list[Route]:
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
    """Takes a document that `decode_status` has accepted. A sound one comes back byte for byte."""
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
