"""What must hold of settings beyond their types."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from akash_ext.config.addresses import is_loopback, split_address
from akash_ext.config.schema import Config, HttpConfig, ProviderConfig
from akash_ext.config.tables import suggestion
from akash_ext.contract.requests import BUILT_IN_ACTIONS

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def broken_rules(config: Config) -> Iterator[str]:
    """Each as `key: cause`."""
    names = {
        "provider.namespace": config.provider.namespace,
        "provider.name": config.provider.name,
        "provider.inventory_name": config.provider.inventory_name,
        "state.namespace": config.state.namespace,
    }
    for key, name in names.items():
        if not _DNS_LABEL.fullmatch(name):
            yield f"{key}: {name!r} is not a Kubernetes name (a-z, 0-9 and '-', at most 63)"
    if config.state.namespace == config.provider.namespace:
        yield "state.namespace: must not be the provider's namespace, which holds its wallet"
    # A name with a slash is a plugin's own, and is checked once the plugins are loaded.
    for action in config.actions.allow:
        if "/" not in action and action not in BUILT_IN_ACTIONS:
            hint = suggestion(action, BUILT_IN_ACTIONS)
            yield f"actions.allow: unknown action {action!r}; {hint}"
    yield from _provider_rules(config.provider)
    yield from _listener_rules(config.http)


def _provider_rules(provider: ProviderConfig) -> Iterator[str]:
    for key, url in (
        ("status_url", provider.status_url),
        ("inventory_url", provider.inventory_url),
    ):
        if url and not _is_http_url(url):
            yield f"provider.{key}: expected a URL that starts with http:// or https://"
    if provider.ca_file and not provider.verify_tls:
        yield "provider.ca_file: has no effect unless provider.verify_tls = true"


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _listener_rules(http: HttpConfig) -> Iterator[str]:
    addresses = {"operator_listen": http.operator_listen, "tenant_listen": http.tenant_listen}
    for key, address in addresses.items():
        try:
            if address:
                split_address(address)
        except ValueError:
            yield f"http.{key}: expected HOST:PORT, as in '127.0.0.1:8470', got {address!r}"
            return
    if bool(http.tenant_cert_file) != bool(http.tenant_key_file):
        yield "http.tenant_cert_file and http.tenant_key_file: set both or neither"
    exposed = http.tenant_listen and not is_loopback(split_address(http.tenant_listen)[0])
    if exposed and not http.tenant_cert_file and not http.tenant_proxy_ends_tls:
        yield (
            "http.tenant_listen: tenants' tokens would cross the network in plain text; set "
            "http.tenant_cert_file and http.tenant_key_file, or http.tenant_proxy_ends_tls = true"
        )
