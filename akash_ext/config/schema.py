"""Every setting of the host, with its default. The root `config.toml` explains each."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

# The upper bound also turns away `inf` and `nan`, which TOML allows.
_TEN_YEARS = 10 * 365 * 24 * 3600
Seconds = Annotated[float, Meta(ge=0, le=_TEN_YEARS)]
"""A duration for a plugin's settings: finite and not negative."""
_Interval = Annotated[float, Meta(ge=0.05, le=86400)]
_Count = Annotated[int, Meta(ge=1, le=1_000_000)]
_Cap = Annotated[int, Meta(ge=0, le=1_000_000)]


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


class StateConfig(_Table, frozen=True, kw_only=True):
    namespace: str = "akash-ext"
    lease_seconds: Annotated[int, Meta(ge=2, le=3600)] = 15


class HistoryConfig(_Table, frozen=True, kw_only=True):
    keep_days: Annotated[float, Meta(ge=0, le=3650)] = 7
    exits_per_service: Annotated[int, Meta(ge=5, le=1000)] = 30
    exits_per_lease: Annotated[int, Meta(ge=5, le=1000)] = 100
    exits_in_total: Annotated[int, Meta(ge=5, le=50_000)] = 20_000


class ActionsConfig(_Table, frozen=True, kw_only=True):
    allow: tuple[str, ...] = ("publish-event", "refresh-inventory")
    refreshes_per_minute: _Count = 120
    refresh_image: str = "akash-ext.invalid/never-pulled"
    restart_cooldown_seconds: Seconds = 900
    restarts_per_day: _Cap = 3
    cordon_share: Annotated[float, Meta(ge=0, le=1)] = 0.2
    cordons_per_hour: _Cap = 20
    delete_batch: Annotated[int, Meta(ge=1, le=1000)] = 100
    deletes_per_minute: _Count = 3000


class HooksConfig(_Table, frozen=True, kw_only=True):
    timeout_seconds: _Interval = 5


class HttpConfig(_Table, frozen=True, kw_only=True):
    operator_listen: str = "127.0.0.1:8470"
    tenant_listen: str = ""
    tenant_cert_file: str = ""
    tenant_key_file: str = ""
    tenant_proxy_ends_tls: bool = False
    tenant_requests_per_second: _Count = 500


class AgentConfig(_Table, frozen=True, kw_only=True):
    kernel_log: str = "/dev/kmsg"
    sysfs: str = "/sys"
    boot_id_file: str = "/proc/sys/kernel/random/boot_id"
    kubelet_checkpoint: str = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    probe: Literal["auto", "nvml", "nvidia-smi", "off"] = "auto"
    nvidia_smi: str = "nvidia-smi"
    probe_seconds: _Interval = 300
    probe_timeout_seconds: _Interval = 30
    scan_seconds: _Interval = 5
    heartbeat_seconds: _Interval = 20


class ConfigFile(_Table, frozen=True, kw_only=True):
    kubernetes: KubernetesConfig = field(default_factory=KubernetesConfig)
    provider: ProviderConfig = field(default_factory=ProviderConfig)
    state: StateConfig = field(default_factory=StateConfig)
    history: HistoryConfig = field(default_factory=HistoryConfig)
    actions: ActionsConfig = field(default_factory=ActionsConfig)
    hooks: HooksConfig = field(default_factory=HooksConfig)
    http: HttpConfig = field(default_factory=HttpConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    plugins: dict[str, dict[str, Any]] = {}
    """Each plugin's table as written. The plugin's own settings type checks it."""


class Config(ConfigFile, frozen=True, kw_only=True):
    """What `load_config` returns: one attribute for each table of the file."""

    origin: str = "the default configuration"
    """Where it was read from, for error messages."""
