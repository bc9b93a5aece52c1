"""`GET /lease/{dseq}/{gseq}/{oseq}/pods`: who may see what, and the answer."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from akash_ext.api.report import LeaseView
from akash_ext.sources.world import World
from akash_ext.web.listener import MAX_HEADER_BYTES
from akash_ext.web.tenant.claims import Claims, Grant
from akash_ext.web.tenant.directory import Directory
from akash_ext.web.tenant.limits import RateLimit
from akash_ext.web.tenant.tokens import BadToken, verify

STALE_HEADER = "Akash-Ext-Stale"
_NUMBER = re.compile(r"[0-9]{1,20}")
_NOT_GRANTED = "the token does not grant the status scope for this lease"
# Anyone can make a valid token, so only those who hold a lease here get a limit of their own.
_STRANGERS = ""
_DIAGNOSIS_TAKES = timedelta(seconds=0.25)


@dataclass(frozen=True)
class _Pass:
    owner: str
    namespace: str
    grant: Grant


class PodsEndpoint:
    def __init__(self, world: World, has_started: Callable[[], bool], per_second: int) -> None:
        self._world = world
        self._has_started = has_started
        self._directory = Directory(world)
        self._limit = RateLimit(per_second)

    async def get(self, request: Request) -> Response:
        try:
            admitted = self._admit(request)
        except HTTPException:
            self._charge(_STRANGERS)
            raise
        self._charge(admitted.owner)
        view = await self._diagnosed_view(admitted.namespace)
        document = {
            "pods": view.pods(self._world.clock(), admitted.grant),
            "history": view.history(admitted.grant),
        }
        return json_response(document, 200, {} if self._is_current() else {STALE_HEADER: "true"})

    def _admit(self, request: Request) -> _Pass:
        if sum(len(name) + len(value) for name, value in request.headers.raw) > MAX_HEADER_BYTES:
            raise HTTPException(431, f"the headers are over {MAX_HEADER_BYTES} bytes")
        claims = self._claims(request)
        numbers = [request.path_params[name] for name in ("dseq", "gseq", "oseq")]
        if not all(map(_NUMBER.fullmatch, numbers)):
            raise HTTPException(400, "dseq, gseq and oseq must be whole numbers")
        dseq, gseq, oseq = map(int, numbers)
        # Before looking, so that a token for one lease cannot tell which others exist.
        if not claims.leases.status_grant(dseq, gseq, oseq, None):
            raise _unauthorized(_NOT_GRANTED)
        found = self._directory.find(claims.iss, dseq, gseq, oseq) if self._has_started() else None
        if found is None:
            raise self._no_such_lease()
        namespace, provider = found
        if not (grant := claims.leases.status_grant(dseq, gseq, oseq, provider)):
            raise _unauthorized(_NOT_GRANTED)
        return _Pass(claims.iss, namespace, grant)

    def _claims(self, request: Request) -> Claims:
        words = " ".join(request.headers.getlist("authorization")).split()
        if len(words) != 2 or words[0].lower() != "bearer":
            raise _unauthorized("send one header 'Authorization: Bearer <your Akash token>'")
        try:
            return verify(words[1], self._world.clock())
        except BadToken as error:
            raise _unauthorized(str(error)) from None

    async def _diagnosed_view(self, namespace: str) -> LeaseView:
        """An exit is recorded a moment before it is diagnosed. Wait that moment out."""
        since = self._world.clock() - _DIAGNOSIS_TAKES
        deadline = time.monotonic() + _DIAGNOSIS_TAKES.total_seconds()
        while view := self._directory.view(namespace):
            fresh = (exit for exit in view.lease.history if exit.seen_at and exit.seen_at > since)
            if all(exit.diagnosis for exit in fresh) or time.monotonic() > deadline:
                return view
            await asyncio.sleep(0.005)
        raise self._no_such_lease()

    def _charge(self, who: str) -> None:
        if not self._limit.admits(who):
            raise HTTPException(429, "too many requests", {"Retry-After": "1"})

    def _is_current(self) -> bool:
        return self._has_started() and self._world.sources["kubernetes"].state == "ok"

    def _no_such_lease(self) -> HTTPException:
        if self._is_current():
            return HTTPException(404, "no such lease")
        return HTTPException(503, "the provider's cluster cannot be read now", {"Retry-After": "5"})


def json_response(document: object, status: int, headers: dict[str, str]) -> Response:
    private = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(msgspec.json.encode(document), status, private | headers, "application/json")


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
