"""`POST /bid`, which the price script's wrapper asks. It bids on any answer but our 403."""

import asyncio
import re

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from akash_ext.errors import InputError
from akash_ext.log import log
from akash_ext.sources.provider.bids import decode_price_request
from akash_ext.text import clip, printable
from akash_ext.web.backend import Backend

MAX_BODY_BYTES = 64 * 2**10
_BODY_SECONDS = 2
_OWNER = re.compile(r"[a-z0-9]{1,90}")
# The provider drops a refused order's reservation once the price script has exited.
_UNTIL_DROPPED_SECONDS = 0.05


class _TooLarge(Exception):
    pass


def routes(backend: Backend) -> list[Route]:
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
    """By the prefix the wrapper tells our refusal from a proxy's or a firewall's."""
    headers = {"X-Content-Type-Options": "nosniff"}
    return PlainTextResponse(f"akash-ext: {text}\n", status, headers)
