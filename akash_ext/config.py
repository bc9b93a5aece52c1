"""The host's settings, with their defaults and validation. The root `config.toml` explains each."""

import ipaddress
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct, field

from akash_ext.api.findings import BUILT_IN_ACTIONS
from akash_ext.text import suggestion

# The upper bound also rejects `inf` and `nan`, which TOML allows.
_TEN_YEARS = 10 * 365 * 24 * 3600
Seconds = Annotated[float, Meta(ge=0, le=_TEN_YEARS)]
"""A duration for a plugin's settings: finite and not negative."""
_Interval = Annotated[float, Meta(ge=0.05, le=86400)]
_Count = Annotated[int, Meta(ge=1, le=1_000_000)]
_Limit = Annotated[int, Meta(ge=0, le=1_000_000)]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class KubernetesConfig(_Table, frozen=True, kw_only=True):
    kubeconfig: str = ""
    context: str = ""
    timeout_seconds: _Interval = 10
    watch_seconds: Annotated[int, Meta(ge=1, le=3600)] = 60


class ProviderConfig(_Table, frozen=True, kw_only=True):
    namespace: str = "akash-services"
    name: str = "akash-provider"
    inventory_name: str = "operator-inventory"
    status_url: str = ""
    inventory_url: str = ""
    verify_tls: bool = False
    ca_file: str = ""
    status_seconds: _Interval = 30
    poll_seconds: _Interval = 0.5
    timeout_seconds: _Interval = 5
    follow_log: bool = True


class ChainConfig(_Table, frozen=True, kw_only=True):
    rpc_url: str = ""
    provider_address: str = ""
    requests_per_day: Annotated[int, Meta(ge=0, le=5_000_000)] = 0
    max_lag_seconds: _Interval = 60
    timeout_seconds: _Interval = 10

    @property
    def url(self) -> str:
        """The environment can replace `rpc_url`, which keeps a token out of the file."""
        return os.environ.get("AKASH_EXT_CHAIN_RPC_URL", "").strip() or self.rpc_url


class StateConfig(_Table, frozen=True, kw_only=True):
    namespace: str = "akash-ext"
    lease_seconds: Annotated[int, Meta(ge=2, le=3600)] = 15


class HistoryConfig(_Table, frozen=True, kw_only=True):
    keep_days: Annotated[float, Meta(ge=0, le=3650)] = 7
    exits_per_service: Annotated[int, Meta(ge=5, le=1000)] = 30
    exits_per_lease: Annotated[int, Meta(ge=5, le=1000)] = 100
    exits_in_total: Annotated[int, Meta(ge=5, le=50_000)] = 20_000


class ReportConfig(_Table, frozen=True, kw_only=True):
    digest_at: str = ""


class ActionsConfig(_Table, frozen=True, kw_only=True):
    allow: tuple[str, ...] = ("publish-event", "refresh-inventory")
    refreshes_per_minute: _Count = 120
    refresh_image: str = "akash-ext.invalid/never-pulled"
    restart_cooldown_seconds: Seconds = 900
    restarts_per_day: _Limit = 3
    cordon_share: Annotated[float, Meta(ge=0, le=1)] = 0.2
    cordons_per_hour: _Limit = 20
    reboots_per_day: _Limit = 3
    delete_batch: Annotated[int, Meta(ge=1, le=1000)] = 100
    deletes_per_minute: _Count = 3000


class HooksConfig(_Table, frozen=True, kw_only=True):
    timeout_seconds: _Interval = 5


class HttpConfig(_Table, frozen=True, kw_only=True):
    operator_listen: str = "127.0.0.1:8470"
    operator_hosts: tuple[str, ...] = ()
    tenant_listen: str = ""
    tenant_public_url: Annotated[str, Meta(max_length=100)] = ""
    tenant_cert_file: str = ""
    tenant_key_file: str = ""
    tenant_proxy_ends_tls: bool = False
    tenant_requests_per_second: _Count = 500


class AgentConfig(_Table, frozen=True, kw_only=True):
    kernel_log: str = "/dev/kmsg"
    sysfs: str = "/sys"
    boot_id_file: str = "/proc/sys/kernel/random/boot_id"
    kubelet_checkpoint: str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    driver_root: str = "/"
    probe: Literal["auto", "nvml", "nvidia-smi", "off"] = "auto"
    nvidia_smi: str = "nvidia-smi"
    probe_seconds: _Interval = 300
    probe_timeout_seconds: _Interval = 30
    scan_seconds: _Interval = 5
    heartbeat_seconds: _Interval = 20
    reboot_command: tuple[str, ...] = ()
    bug_report_command: tuple[str, ...] = ()
    evidence_folder: Annotated[str, Meta(pattern="^/.*/[^/]")] = "/var/lib/akash-ext/evidence"
    evidence_seconds: Annotated[float, Meta(ge=0.05, le=240)] = 120
    evidence_megabytes: Annotated[int, Meta(ge=1, le=100_000)] = 200


class ConfigFile(_Table, frozen=True, kw_only=True):
    kubernetes: KubernetesConfig = field(default_factory=KubernetesConfig)
    provider: ProviderConfig = field(default_factory=ProviderConfig)
    chain: ChainConfig = field(default_factory=ChainConfig)
    state: StateConfig = field(default_factory=StateConfig)
    history: HistoryConfig = field(default_factory=HistoryConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    actions: ActionsConfig = field(default_factory=ActionsConfig)
    hooks: HooksConfig = field(default_factory=HooksConfig)
    http: HttpConfig = field(default_factory=HttpConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    plugins: dict[str, dict[str, Any]] = {}
    """Each plugin's raw table, which the plugin's own settings type validates."""


class Config(ConfigFile, frozen=True, kw_only=True):
    """What `load_config` returns: one attribute for each table of the file."""

    origin: str = "the default configuration"
    """The source of the configuration, for error messages."""
    folder: str = "."
    """The directory against which a plugin's `file` is resolved."""


ADDRESS = re.compile(r"akash1[a-z0-9]{38}")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def validation_errors(config: Config) -> Iterator[str]:
    """Yields a `key: cause` message for each rule that the field types cannot express."""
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
    if not re.fullmatch(r"(([01][0-9]|2[0-3]):[0-5][0-9])?", config.report.digest_at):
        yield "report.digest_at: expected a time of day in UTC, as in '07:00', or '' for no digest"
    yield from _provider_rules(config.provider)
    yield from _chain_rules(config.chain)
    yield from _listener_rules(config.http)
    if (url := config.http.tenant_public_url) and not _is_safe_for_tokens(url):
        yield (
            "http.tenant_public_url: expected https://HOST[:PORT][/PATH], with no user name or "
            "query; tenants will send their tokens there"
        )


def _provider_rules(provider: ProviderConfig) -> Iterator[str]:
    for key, url in (
        ("status_url", provider.status_url),
        ("inventory_url", provider.inventory_url),
    ):
        if url and not is_http_url(url):
            yield f"provider.{key}: expected a URL that starts with http:// or https://"
    if provider.ca_file and not provider.verify_tls:
        yield "provider.ca_file: has no effect unless provider.verify_tls = true"


def _chain_rules(chain: ChainConfig) -> Iterator[str]:
    if chain.url not in ("", "off") and not is_http_url(chain.url):
        yield (
            "chain.rpc_url: expected '', 'off' or a URL that starts with http:// or https://, "
            "here or in $AKASH_EXT_CHAIN_RPC_URL"
        )
    if chain.provider_address and not ADDRESS.fullmatch(chain.provider_address):
        yield "chain.provider_address: expected the provider's address, which starts with akash1"
    if 0 < chain.requests_per_day < 2000:
        yield "chain.requests_per_day: expected 0, or at least 2000"


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_safe_for_tokens(url: str) -> bool:
    if not is_http_url(url) or re.search(r"[@?#\s]", url):
        return False
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")


def _listener_rules(http: HttpConfig) -> Iterator[str]:
    addresses = {"operator_listen": http.operator_listen, "tenant_listen": http.tenant_listen}
    for key, address in addresses.items():
        try:
            if address:
                split_address(address)
        except ValueError:
            yield f"http.{key}: expected HOST:PORT, as in '127.0.0.1:8470', got {address!r}"
            return
    for name in http.operator_hosts:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            yield f"http.operator_hosts: expected a host name without scheme or port, got {name!r}"
    if bool(http.tenant_cert_file) != bool(http.tenant_key_file):
        yield "http.tenant_cert_file and http.tenant_key_file: set both or neither"
    exposed = http.tenant_listen and not is_loopback(split_address(http.tenant_listen)[0])
    if exposed and not http.tenant_cert_file and not http.tenant_proxy_ends_tls:
        yield (
            "http.tenant_listen: tenants' tokens would cross the network in plain text; set "
            "http.tenant_cert_file and http.tenant_key_file, or http.tenant_proxy_ends_tls = true"
        )


def split_address(address: str) -> tuple[str, int]:
    """Splits `HOST:PORT`, or raises `ValueError`. An empty host means every interface."""
    parts = urlsplit(f"//{address}")
    if parts.port is None or parts.netloc != address or "@" in address:
        raise ValueError(address)
    return parts.hostname or "0.0.0.0", parts.port


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
