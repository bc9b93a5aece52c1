"""Fetches documents from the provider and its inventory operator."""

import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from msgspec import Struct
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPSConnection

from akash_ext.config import ProviderConfig
from akash_ext.errors import Unavailable
from akash_ext.kube.api import SERVICES
from akash_ext.kube.client import Kube
from akash_ext.sources.replies import read_body
from akash_ext.text import describe_error

MAX_REPLY_BYTES = 16 * 2**20
_SEE_TLS = "see provider.verify_tls and provider.ca_file"
_PUBLIC_HOST_ONLY = (
    "the provider's certificate names only its public host, so provider.verify_tls needs "
    "provider.status_url = https://<that host>:8443"
)
_POLICY = (
    "a NetworkPolicy may shut us out, as those of upstream's kustomize install do: "
    "see kubectl -n {} get networkpolicy"
)


class Endpoint(Struct, frozen=True, kw_only=True):
    url: str
    """The configured URL; if empty, the Service is used."""
    service: str
    scheme: str
    port: int
    path: str


def status_endpoint(config: ProviderConfig) -> Endpoint:
    url, name = config.status_url, config.name
    return Endpoint(url=url, service=name, scheme="https", port=8443, path="/status")


def inventory_endpoint(config: ProviderConfig) -> Endpoint:
    url, name = config.inventory_url, config.inventory_name
    return Endpoint(url=url, service=name, scheme="http", port=8080, path="/v1/inventory")


class ProviderHttp:
    def __init__(self, config: ProviderConfig, kube: Kube) -> None:
        self._config = config
        self._kube = kube
        self._session = requests.Session()
        # Ignore the environment: proxy variables and .netrc are meant for outside hosts, and
        # REQUESTS_CA_BUNDLE would override `verify`.
        self._session.trust_env = False
        self._session.verify = config.verify_tls and (config.ca_file or True)
        if not config.verify_tls:
            self._session.mount("https://", _SelfSignedAdapter())

    def fetch(self, endpoint: Endpoint) -> bytes:
        """Returns the endpoint's body, or raises `Unavailable`."""
        if endpoint.url:
            bare = urlsplit(endpoint.url).path in ("", "/")
            return self._get(endpoint.url.rstrip("/") + endpoint.path if bare else endpoint.url)
        scheme, port, namespace = endpoint.scheme, endpoint.port, self._config.namespace
        if self._kube.in_cluster:
            url = f"{scheme}://{endpoint.service}.{namespace}.svc:{port}{endpoint.path}"
            return self._get(url, by_service=True)
        service = SERVICES.path(namespace, f"{scheme}:{endpoint.service}:{port}")
        try:
            path = f"{service}/proxy{endpoint.path}"
            return self._kube.read(path, timeout=self._config.timeout_seconds)
        except Unavailable as error:
            raise Unavailable(f"Service {namespace}/{endpoint.service}: {error}") from None

    def close(self) -> None:
        self._session.close()

    def _get(self, url: str, *, by_service: bool = False) -> bytes:
        seconds = self._config.timeout_seconds
        deadline = time.monotonic() + seconds
        parts = urlsplit(url)
        shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        try:
            with self._session.get(
                url, timeout=seconds, stream=True, allow_redirects=False
            ) as response:
                if response.status_code != 200:
                    raise Unavailable(f"{shown} answered {response.status_code}")
                return read_body(
                    response,
                    sender=shown,
                    most_bytes=MAX_REPLY_BYTES,
                    deadline=deadline,
                    too_slow=f"{shown} took over {seconds:g} s",
                )
        except requests.exceptions.SSLError as error:
            hint = _PUBLIC_HOST_ONLY if by_service and self._config.verify_tls else _SEE_TLS
            raise Unavailable(f"cannot trust {shown}: {describe_error(error)}; {hint}") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            # A Service without a pod refuses at once, while a NetworkPolicy drops packets silently.
            dropped = by_service and isinstance(error, requests.exceptions.ConnectTimeout)
            hint = f"; {_POLICY.format(self._config.namespace)}" if dropped else ""
            raise Unavailable(f"cannot read {shown}: {describe_error(error)}{hint}") from None


class _AcceptedConnection(HTTPSConnection):
    def connect(self) -> None:
        super().connect()
        # The admin has turned verification off. A warnings filter would silence urllib3's warning
        # for the whole process that embeds akash-ext.
        self.is_verified = True


class _AcceptingPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _AcceptedConnection


class _SelfSignedAdapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        super().init_poolmanager(*arguments, **options, ssl_context=context)
        self.poolmanager.pool_classes_by_scheme = {"https": _AcceptingPool}
