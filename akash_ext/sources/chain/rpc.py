"""Sends requests to a CometBFT RPC node. Its URL may hold a token, so no error has any of it."""

import re
import time
from collections.abc import Mapping
from typing import Generic, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import urllib3
from msgspec import Struct

from akash_ext.config import is_http_url, is_loopback
from akash_ext.errors import InputError, Unavailable
from akash_ext.kube.api import SERVICES
from akash_ext.kube.client import Kube
from akash_ext.sources.decoding import decode_shape
from akash_ext.sources.replies import read_body
from akash_ext.text import clip, describe_error, hide, printable

T = TypeVar("T")
_MAX_REPLY_BYTES = 8 * 2**20
_SERVICE = re.compile(r"([a-z][a-z0-9-]*)(?:\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?)?\.?")


class RateLimited(Unavailable):
    def __init__(self, retry_after: str) -> None:
        super().__init__("it answered 429, too many requests")
        self.seconds = int(retry_after) if re.fullmatch(r"[0-9]{1,9}", retry_after) else 0


class _Error(Struct):
    message: str = ""
    data: str = ""


class _Reply(Struct, Generic[T]):
    result: T | None = None
    error: _Error | None = None


class Rpc:
    def __init__(self, url: str, namespace: str, kube: Kube, timeout: float) -> None:
        """`namespace` is the provider's, in which a Service's short name is meant."""
        # The provider also accepts tcp://, and takes it for HTTP.
        url = re.sub(r"^tcp://", "http://", url)
        if not is_http_url(url):
            raise InputError("its address is not an HTTP URL")
        self._url = parts = urlsplit(url)
        self._kube, self._timeout = kube, timeout
        host = parts.hostname or ""
        words = re.split(r"[/:@?&=]", f"{parts.netloc}{parts.path}?{parts.query}")
        self._secrets = {form for word in words if len(word) > 5 for form in (word, unquote(word))}
        self._proxy_path: str | None = None
        service = not is_loopback(host) and _SERVICE.fullmatch(host.removesuffix(f".{namespace}"))
        self.is_in_cluster = bool(service)
        if service:
            name, namespace = service[1], service[2] or namespace
            port = parts.port or (443 if parts.scheme == "https" else 80)
            self._url = parts._replace(
                netloc=re.sub(r"[^@]*$", f"{name}.{namespace}.svc:{port}", parts.netloc, count=1)
            )
            if not kube.in_cluster:
                proxied = SERVICES.path(namespace, f"{parts.scheme}:{name}:{port}")
                self._proxy_path = f"{proxied}/proxy"
        self._session = requests.Session()
        # Proxy variables are meant for outside hosts.
        self._session.trust_env = not (service or is_loopback(host))

    def call(self, method: str, parameters: Mapping[str, str], shape: type[T]) -> T:
        """Returns the method's result, or raises `Unavailable` or `InputError`."""
        if self._proxy_path:
            body = self._kube.read(f"{self._proxy_path}/{method}", parameters, self._timeout)
        else:
            body = self._get(method, parameters)
        reply = decode_shape(body, _Reply[shape], f"reply to {method}")  # type: ignore[valid-type]
        if reply.result is None:
            error = reply.error or _Error("no result")
            raise Unavailable(f"{method} failed: {self.fit_to_show(error.data or error.message)}")
        return reply.result

    def fit_to_show(self, text: str) -> str:
        return clip(printable(hide(text, self._secrets)), 200)

    def close(self) -> None:
        self._session.close()

    def _get(self, method: str, parameters: Mapping[str, str]) -> bytes:
        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{method}").geturl()
        deadline = time.monotonic() + self._timeout
        too_slow = f"it did not answer within {self._timeout:g} s"
        try:
            with self._session.get(
                url, params=parameters, timeout=self._timeout, stream=True, allow_redirects=False
            ) as response:
                if response.status_code == 429:
                    raise RateLimited(response.headers.get("Retry-After", ""))
                # CometBFT sends its own errors, which say more, with status 500.
                if response.status_code not in (200, 500):
                    raise Unavailable(f"it answered {response.status_code}")
                return read_body(
                    response,
                    sender="it",
                    most_bytes=_MAX_REPLY_BYTES,
                    deadline=deadline,
                    too_slow=too_slow,
                )
        except (requests.Timeout, urllib3.exceptions.ReadTimeoutError):
            raise Unavailable(too_slow) from None
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            cause = self.fit_to_show(describe_error(error))
            raise Unavailable(f"it cannot be reached: {cause}") from None
