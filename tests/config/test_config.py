"""A mistake is refused with its file, its key and what to write instead."""

import pytest
from msgspec import inspect
from msgspec.structs import replace

from akash_ext import Config, ConfigError, Host, load_config
from akash_ext.config import ConfigFile
from akash_ext_gpu_health import GpuHealth
from akash_ext_inventory_gate import InventoryGate
from akash_ext_pod_status import PodStatus
from akash_ext_reservation_release import ReservationRelease
from tests.cli.command import akash_ext

CLEAN = '# R\u00e9glages\n[provider]\nname = "mine"\n\n[actions]\nallow = [\n  "cordon",\n]\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mine.toml"


@pytest.fixture
def refusal(file):
    def refusal(content):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(ConfigError) as raised:
            Host(load_config(file))
        origin, _, cause = str(raised.value).partition(": ")
        assert origin == str(file)
        return cause

    return refusal


@pytest.mark.parametrize(
    ("content", "key", "nearest"),
    [
        ("[provder]", "provder", "provider"),
        ("[provider]\nstatus-url = ''", "provider.status-url", "status_url"),
        ("[provider]\nNAMESPACE = 'a'", "provider.NAMESPACE", "namespace"),
        ("[provider]\norigin = 'a'", "provider.origin", None),
        ("allow = ['cordon']", "allow", "actions.allow"),
        ("[provider]\noperator_listen = ''", "provider.operator_listen", "http.operator_listen"),
        ("[actions]\nallow = ['cordons']", "actions.allow", "cordon"),
        ("[actions]\nallow = ['gpu-health/cordon']", "actions.allow", "cordon"),
        ("[agent]\nprobe = 'nvidia_smi'", "agent.probe", "nvidia-smi"),
        ("[plugins.gpu_health]", "plugins.gpu_health", "gpu-health"),
        ("[plugins.gpu-health]\nenable = false", "plugins.gpu-health.enable", "enabled"),
        ("[plugins.gpu-health]\nenabled = false\ninsits = true", "gpu-health.insits", "insist"),
        ("[plugins.notify]\nmin_severity = 'warn'", "plugins.notify.min_severity", "warning"),
    ],
)
def test_a_wrong_name_gets_the_nearest_valid_one(refusal, content, key, nearest):
    cause = refusal(content)
    assert key in cause
    assert f"the nearest valid name is {repr(nearest) if nearest else ''}" in cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("provider = 1", "provider: expected table, got whole number"),
        ("[[provider]]", "provider: expected table, got array"),
        ("[provider]\npoll_seconds = '5s'", "provider.poll_seconds: expected number, got string"),
        (
            "[provider]\nverify_tls = 'no'",
            "provider.verify_tls: expected true or false, got string",
        ),
        ("[provider]\npoll_seconds = 0", "provider.poll_seconds: expected number >= 0.05"),
        ("[actions]\nallow = 'cordon'", "actions.allow: expected array, got string"),
        ("[actions]\nallow = [1]", "actions.allow[0]: expected string, got whole number"),
        ("[plugins]\nnotify = false", "plugins.notify: expected table, got true or false"),
        ("[plugins.notify]\nenabled = 1", "plugins.notify.enabled: expected true or false"),
        (
            "[plugins.inventory-gate]\nexpected_gpus = {node1 = 8, node2 = -1}",
            "plugins.inventory-gate.expected_gpus.node2: expected whole number >= 0",
        ),
        ("[plugins.inventory-gate]\nexcluded_nodes = ['(']", "plugins.inventory-gate: excluded_n"),
        ("[provider]\nnamespace = 'A b'", "provider.namespace: 'A b' is not a Kubernetes name"),
        ("[state]\nnamespace = 'akash-services'", "state.namespace: must not be the provider's"),
        ("[provider]\nstatus_url = 'host:8443'", "provider.status_url: expected a URL"),
        ("[provider]\nstatus_url = 'http://a:b'", "provider.status_url: expected a URL"),
        ("[provider]\nca_file = 'ca.pem'", "provider.ca_file: has no effect"),
        ("[http]\noperator_listen = '8470'", "http.operator_listen: expected HOST:PORT"),
        ("[http]\ntenant_listen = ':8471'", "http.tenant_listen: tenants' tokens would cross"),
        (
            "[http]\ntenant_public_url = 'http://a.invalid'",
            "http.tenant_public_url: expected https",
        ),
        ("[http]\ntenant_public_url = 'https://u:p@a'", "http.tenant_public_url: expected https"),
        ("[http]\ntenant_key_file = 'k'", "http.tenant_cert_file and http.tenant_key_file: set"),
        ('[agent]\nsysfs = "a\\u0000"', "agent.sysfs: it has a NUL character"),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(refusal, content, cause):
    assert refusal(content).startswith(cause)


def numeric_keys():
    tables = {field.name: field.type for field in inspect.type_info(ConfigFile).fields}
    plugins = {
        "gpu-health": GpuHealth,
        "inventory-gate": InventoryGate,
        "pod-status": PodStatus,
        "reservation-release": ReservationRelease,
    }
    tables |= {f"plugins.{name}": inspect.type_info(plugin) for name, plugin in plugins.items()}
    for table, shape in tables.items():
        for field in getattr(shape, "fields", ()):
            if isinstance(field.type, inspect.IntType | inspect.FloatType):
                yield f"{table}.{field.name}"


@pytest.mark.parametrize("key", list(numeric_keys()))
def test_every_number_refuses_nonsense(refusal, key):
    for nonsense in ("-1", "nan", "inf", "1e300", "9" * 30, "true"):
        assert refusal(f"{key} = {nonsense}").startswith(f"{key}: ")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
    ],
    ids=["bom", "powershell", "utf-16-unmarked", "comment-in-cp1252", "cr"],
)
def test_an_untidy_file_gives_the_same_settings(file, content):
    file.write_bytes(content)
    config = load_config(file)
    assert (config.provider.name, config.actions.allow) == ("mine", ("cordon",))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("name = \u201chunter2\u201d", "curly"),
        ("name\xa0= 'hunter2'", "invisible character"),
        ("[plugins.gpu\u2013health]", "plain hyphen"),
        ("name: hunter2", "YAML"),
        ("name = hunter2", "needs quotes"),
        ("verify_tls = True", "lower case"),
        ("poll_seconds = 5s", "the number alone"),
        ("poll_seconds = 0,5", "decimal point"),
        ("// hunter2", "starts with #"),
        ("```toml", "code fence"),
    ],
)
def test_a_slip_of_syntax_gets_its_line_and_a_hint_but_is_not_quoted(refusal, line, hint):
    cause = refusal(f"[provider]\n{line}\n")
    assert ("line 2" in cause, hint in cause, "hunter2" in cause) == (True, True, False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[agent]\nsysfs = '/caf\xe9#'", "line 2 is not UTF-8"),
        ("#" * 2**20 + "\n", "larger than 1 MiB"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("a" + ".a" * 100_000 + " = 1", "nested too deeply"),
        ("a = " + "9" * 5000, "too long"),
        ("\r" * 2**19 + "a", "not valid TOML"),
    ],
    ids=["encoding", "size", "arrays", "keys", "digits", "line-ends"],
)
def test_a_file_that_cannot_be_read(refusal, content, cause):
    assert cause in refusal(content)


def test_where_the_file_is_looked_for(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AKASH_EXT_CONFIG")
    assert load_config() == Config()
    (tmp_path / "config.toml").touch()
    assert load_config() == replace(Config(), origin="config.toml", folder=str(tmp_path))
    monkeypatch.setenv("AKASH_EXT_CONFIG", "missing.toml")
    with pytest.raises(ConfigError, match=r"missing\.toml: cannot read it: No such file"):
        load_config()
    file.write_text(CLEAN)
    assert load_config(file).provider.name == "mine"


@pytest.mark.parametrize("command", ["run", "check", "plugins"])
def test_a_command_exits_2_with_one_line_before_anything_starts(file, command):
    file.write_text("[http]\noperator_listen = ''\n[plugins.pod-staus]\n")
    result = akash_ext(command, "--config", file)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == (
        f"akash-ext: {file}: plugins.pod-staus: no such plugin is installed; "
        "the nearest valid name is 'pod-status'\n"
    )
