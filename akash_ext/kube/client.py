"""Requests to the API server. Replies stay bytes, so callers decode only what they need."""

import io
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from akash_ext.config import KubernetesConfig
from akash_ext.errors import Unavailable
from akash_ext.kube.api import ApiError, tolerate
from akash_ext.kube.credentials import Connection, connect
from akash_ext.labels import FIELD_MANAGER
from akash_ext.text import describe_error

MAX_REPLY_BYTES = 128 * 2**20
MAX_LINE_BYTES = 8 * 2**20
_THROTTLE_RETRIES = 3
_MAX_RETRY_AFTER_SECONDS = 30
_TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, OSError, ValueError)

Query = Mapping[str, str | int]


class Kube:
    """A thread-safe API client. Every failure raises `Unavailable` with a one-line message."""

    def __init__(self, config: KubernetesConfig, *, read_only: bool = False) -> None:
        self.config = config
        self.answered_at: float | None = None
        """Monotonic time of the last successful request, not counting proxied ones."""
        self._read_only = read_only
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._server: str | None = None
        self._streams: set[urllib3.BaseHTTPResponse] = set()
        self._closed = threading.Event()
        self._server_time: tuple[datetime, float] | None = None

    @property
    def in_cluster(self) -> bool:
        return self._connect().in_cluster

    def server_time(self) -> datetime:
        """Returns the API server's time, accurate to a second and independent of our clock."""
        if self._server_time is None:
            self.read("/version")
        if self._server_time is None:
            raise Unavailable("the API server's replies have no Date header")
        reported, received_at = self._server_time
        return datetime.fromtimestamp(reported.timestamp() + time.monotonic() - received_at, UTC)

    def read(self, path: str, query: Query | None = None, timeout: float | None = None) -> bytes:
        return self._exchange("GET", path, query, timeout=timeout)

    def get(self, path: str, query: Query | None = None) -> Any:
        return _decode(self.read(path, query))

    def find(self, path: str) -> Any:
        """Returns the object, or `None` if it does not exist."""
        with tolerate(404):
            return self.get(path)
        return None

    def create(self, path: str, body: object) -> Any:
        return _decode(self._exchange("POST", path, {"fieldManager": FIELD_MANAGER}, body))

    def replace(self, path: str, body: object) -> Any:
        return _decode(self._exchange("PUT", path, {"fieldManager": FIELD_MANAGER}, body))

    def patch(self, path: str, body: object, *, strategic: bool = False) -> Any:
        style = "strategic-merge" if strategic else "merge"
        query = {"fieldManager": FIELD_MANAGER}
        return _decode(self._exchange("PATCH", path, query, body, f"{style}-patch+json"))

    def delete(self, path: str, *, uid: str | None = None, at_once: bool = False) -> None:
        """Deletes an object. With `uid`, a newer object of that name is kept, and 409 raised."""
        options: dict[str, object] = {"preconditions": {"uid": uid}} if uid else {}
        if at_once:
            options["gracePeriodSeconds"] = 0
        self._exchange("DELETE", path, None, options)

    @contextmanager
    def lines(self, path: str, query: Query, silence: float | None) -> Iterator[Iterator[bytes]]:
        """Opens a stream of lines, which fails after `silence` seconds without data."""
        timeout = urllib3.Timeout(connect=self.config.timeout_seconds, read=silence)
        response = self._send("GET", path, query, None, {}, timeout)
        self._streams.add(response)
        try:
            yield iter(()) if self._closed.is_set() else _split_lines(response)
        finally:
            self._streams.discard(response)
            response.close()
            response.release_conn()

    def close(self) -> None:
        """Ends every stream and rejects further requests."""
        self._closed.set()
        for response in list(self._streams):
            with suppress(*_TRANSPORT_ERRORS, RuntimeError):
                response.shutdown()
        if self._connection:
            self._connection.pool.clear()

    def _connect(self) -> Connection:
        with self._lock:
            if self._connection is None:
                found = connect(self.config)
                self._server = self._server or found.server
                if found.server != self._server:
                    raise Unavailable("the kubeconfig now names another cluster; restart to use it")
                self._connection = found
            return self._connection

    def _exchange(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object = None,
        media: str = "json",
        timeout: float | None = None,
    ) -> bytes:
        seconds = timeout or self.config.timeout_seconds
        limits = urllib3.Timeout(connect=seconds, read=seconds)
        # Uncompressed, a long list arrives in 2 kB chunks, which cost more to read than to decode.
        headers = {"Content-Type": f"application/{media}", "Accept-Encoding": "gzip"}
        reply = _read_whole(self._send(method, path, query, body, headers, limits))
        if "/proxy/" not in path:
            self.answered_at = time.monotonic()
        return reply

    def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object,
        headers: dict[str, str],
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        if method != "GET" and self._read_only:
            raise Unavailable(f"refused to {method} {path}: this run writes nothing")
        target = f"{path}?{urlencode(query)}" if query else path
        payload = None if body is None else msgspec.json.encode(body)
        renewed, throttled = False, 0
        while True:
            response = self._send_once(method, target, payload, headers, timeout)
            if response.status < 300:
                return response
            error = ApiError(response.status, _reason_in(_read_whole(response)))
            if response.status == 401 and not renewed:
                # The token may have been rotated on disk.
                self._connection, renewed = None, True
            elif response.status == 429 and throttled < _THROTTLE_RETRIES:
                throttled += 1
                self._closed.wait(_retry_after(response))
                # A write may be outdated after the wait, so its caller must decide again.
                if method != "GET":
                    raise error
            else:
                raise error

    def _send_once(
        self,
        method: str,
        target: str,
        payload: bytes | None,
        headers: dict[str, str],
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        if self._closed.is_set():
            raise Unavailable("shutting down")
        connection = self._connect()
        try:
            headers = {"User-Agent": FIELD_MANAGER, **headers, **connection.headers()}
            if not all(map(str.isprintable, headers.values())):
                raise Unavailable(
                    "the token for Kubernetes holds a line break or control character"
                )
            response = connection.pool.request(
                method,
                connection.server + target,
                body=payload,
                headers=headers,
                timeout=timeout,
                retries=False,
                preload_content=False,
            )
        except _TRANSPORT_ERRORS as error:
            cause = describe_error(error)
            raise Unavailable(f"cannot reach Kubernetes at {connection.server}: {cause}") from None
        # A proxied reply carries the clock of whatever is behind the proxy.
        if "/proxy/" not in target and (date := response.headers.get("Date")):
            with suppress(ValueError):
                self._server_time = (parsedate_to_datetime(date), time.monotonic())
        return response


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    asked = response.headers.get("Retry-After", "")
    return min(int(asked), _MAX_RETRY_AFTER_SECONDS) if asked.isdecimal() else 1


def _read_whole(response: urllib3.BaseHTTPResponse) -> bytes:
    whole = io.BytesIO()
    try:
        for chunk in response.stream(2**16, decode_content=True):
            whole.write(chunk)
            if whole.tell() > MAX_REPLY_BYTES:
                response.close()
                raise Unavailable(f"a reply from Kubernetes is over {MAX_REPLY_BYTES >> 20} MiB")
    except _TRANSPORT_ERRORS as error:
        raise Unavailable(f"a reply from Kubernetes broke off: {describe_error(error)}") from None
    finally:
        response.release_conn()
    return whole.getvalue()


def _split_lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    rest = b""
    try:
        while chunk := response.read1(2**16):
            *whole, rest = (rest + chunk).split(b"\n")
            yield from whole
            if len(rest) > MAX_LINE_BYTES:
                raise Unavailable(f"a line from Kubernetes is over {MAX_LINE_BYTES >> 20} MiB")
    except _TRANSPORT_ERRORS as error:
        raise Unavailable(f"a stream from Kubernetes broke off: {describe_error(error)}") from None


def _decode(reply: bytes) -> Any:
    try:
        return msgspec.json.decode(reply)
    except (msgspec.DecodeError, RecursionError):
        raise Unavailable("the reply from Kubernetes is not JSON") from None


def _reason_in(reply: bytes) -> str:
    with suppress(Unavailable, KeyError, TypeError):
        return str(_decode(reply)["message"])
    return reply[:200].decode(errors="replace")
