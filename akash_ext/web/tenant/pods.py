"""`GET /lease/{dseq}/{gseq}/{oseq}/pods`: authorization, rate limits and the response."""

import asyncio
import re
import time
from collections.abc import Callable
from datetime import timedelta

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from akash_ext.api.report import LeaseView
from akash_ext.rates import TokenBucket
from akash_ext.sources.world import World
from akash_ext.web.listener import MAX_HEADER_BYTES
from akash_ext.web.tenant.tokens import BadToken, Claims, Grant, verify

STALE_HEADER = "Akash-Ext-Stale"
_NUMBER = re.compile(r"[0-9]{1,20}")
_NOT_GRANTED = "the token does not grant the status scope for this lease"
# Anyone can sign a valid token, so all clients without a lease here share one rate limit.
_WITHOUT_A_LEASE = ""
_DIAGNOSIS_TAKES = timedelta(seconds=0.25)
# Selecting the newest of thousands of dead pods blocks the loop's lock, so such views are cached.
_DEAD_PODS_IN_A_STORM = 200
_STORM_VIEW_SECONDS = 1
_BUCKETS_BEFORE_SWEEPING = 1024


class _Authorized(Struct, frozen=True):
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
            authorized = self._authorize(request)
        except HTTPException:
            self._charge(_WITHOUT_A_LEASE)
            raise
        self._charge(authorized.owner)
        view = await self._diagnosed_view(authorized.namespace)
        document = {
            "pods": view.pods(self._world.clock(), authorized.grant),
            "history": view.history(authorized.grant),
        }
        return json_response(document, 200, {} if self._is_current() else {STALE_HEADER: "true"})

    def _authorize(self, request: Request) -> _Authorized:
        if sum(len(name) + len(value) for name, value in request.headers.raw) > MAX_HEADER_BYTES:
            raise HTTPException(431, f"the headers are over {MAX_HEADER_BYTES} bytes")
        claims = self._claims(request)
        numbers = [request.path_params[name] for name in ("dseq", "gseq", "oseq")]
        if not all(map(_NUMBER.fullmatch, numbers)):
            raise HTTPException(400, "dseq, gseq and oseq must be whole numbers")
        dseq, gseq, oseq = map(int, numbers)
        # Check before the lookup, so that a token for one lease cannot reveal which others exist.
        if not claims.leases.status_grant(dseq, gseq, oseq, None):
            raise _unauthorized(_NOT_GRANTED)
        found = self._directory.find(claims.iss, dseq, gseq, oseq) if self._has_started() else None
        if found is None:
            raise self._no_such_lease()
        namespace, provider = found
        if not (grant := claims.leases.status_grant(dseq, gseq, oseq, provider)):
            raise _unauthorized(_NOT_GRANTED)
        return _Authorized(claims.iss, namespace, grant)

    def _claims(self, request: Request) -> Claims:
        words = " ".join(request.headers.getlist("authorization")).split()
        if len(words) != 2 or words[0].lower() != "bearer":
            raise _unauthorized("send one header 'Authorization: Bearer <your Akash token>'")
        try:
            return verify(words[1], self._world.clock())
        except BadToken as error:
            raise _unauthorized(str(error)) from None

    async def _diagnosed_view(self, namespace: str) -> LeaseView:
        """Returns the lease's view, after a short wait if a new exit has no diagnosis yet."""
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


class Directory:
    """Finds a lease by its id, in constant time. It is not thread-safe."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._namespaces: dict[tuple[str, int, int, int], tuple[str, str]] = {}
        self._indexed_leases: object = None
        self._indexed_history: object = None
        self._storms: dict[str, tuple[float, LeaseView]] = {}

    def find(self, owner: str, dseq: int, gseq: int, oseq: int) -> tuple[str, str] | None:
        """Returns the lease's namespace and provider."""
        self._index_if_changed()
        return self._namespaces.get((owner, dseq, gseq, oseq))

    def view(self, namespace: str) -> LeaseView | None:
        until, view = self._storms.get(namespace, (0.0, None))
        if time.monotonic() < until:
            return view
        self._storms.pop(namespace, None)
        view = self._world.lease_view(namespace)
        if view and view.lease.dead_pods > _DEAD_PODS_IN_A_STORM:
            self._storms[namespace] = time.monotonic() + _STORM_VIEW_SECONDS, view
        return view

    def _index_if_changed(self) -> None:
        # Both are replaced, never mutated: `leases` when a lease is added or removed, and `history`
        # when state is loaded.
        leases, history = self._world.cluster.leases, self._world.leases.history
        if leases is not self._indexed_leases or history is not self._indexed_history:
            self._indexed_leases, self._indexed_history = leases, history
            self._namespaces = {
                (id.owner, id.dseq, id.gseq, id.oseq): (namespace, id.provider)
                for namespace, id in self._world.lease_ids().items()
                if id
            }
            self._storms.clear()


class RateLimit:
    """Allows each key `per_second` requests a second, with a burst of the same size."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = per_second
        self._clock = clock
        self._buckets: dict[str, TokenBucket] = {}

    def admits(self, key: str) -> bool:
        if key not in self._buckets:
            if len(self._buckets) >= _BUCKETS_BEFORE_SWEEPING:
                # A full bucket is the same as a new one.
                buckets = self._buckets.items()
                self._buckets = {k: each for k, each in buckets if each.seconds_until(self._rate)}
            self._buckets[key] = TokenBucket(self._rate, self._rate, self._clock)
        return self._buckets[key].take()
