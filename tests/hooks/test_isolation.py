"""A plugin that misbehaves is named, and costs the others nothing."""

import json
import secrets
import threading
from datetime import datetime, timedelta

import pytest
from structlog.testing import capture_logs

from akash_ext import (
    ConfigError,
    Cordon,
    Host,
    PluginAction,
    Remember,
    RestartInventory,
    Wake,
    hookimpl,
    load_config,
)
from akash_ext.testing import Replay, make_node
from tests.host.support import Saying, finding, install, only, say
from tests.rig import Product, eventually, objects
from tests.rig.product import to_toml


@pytest.fixture
def check(tmp_path):
    (tmp_path / "nodes.json").write_text(json.dumps(objects.node("node1")))
    config = tmp_path / "config.toml"
    config.write_text(to_toml({"plugins": only(), "hooks": {"timeout_seconds": 2}}))

    def check(bad):
        with capture_logs() as logs:
            host = Host(load_config(config), plugins={"bad": bad, "good": Saying(finding("fine"))})
            findings = host.check([tmp_path / "nodes.json"]).findings
        assert [(f.plugin, f.code) for f in findings] == [
            ("good", "fine"),
            ("host", "plugin-failed"),
        ]
        assert [entry["plugin"] for entry in logs if entry["log_level"] == "error"] == ["bad"]
        return findings[1].message

    return check


def doing(work):
    class Bad:
        @hookimpl
        def gpu_health(self):
            return work()

    return Bad()


def raising(error):
    yield finding("never-reported")
    raise error


def without_end():
    while True:
        yield finding()


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: raising(KeyError("gpu")), "KeyError: 'gpu'"),
        (lambda: raising(SystemExit(3)), "SystemExit: 3"),
        (lambda: raising(KeyboardInterrupt()), "KeyboardInterrupt"),
        (lambda: "all is well", "returned a str"),
        (lambda: 7, "returned a int"),
        (lambda: [{"code": "x"}], "gave a dict"),
        (without_end, "more than 10010 results"),
        (lambda: [finding(severity="awful")], "'awful'"),
        (lambda: [finding(message=None)], "$.message"),
        (lambda: [finding(details={"what": object()})], "bad Finding"),
        (lambda: [finding(message="x" * 300_000)], "is over"),
        (lambda: [finding(sources=("kubernets",))], "kubernets"),
        (lambda: [finding(requests=(Cordon(reason="x"),))], "names no node"),
        (lambda: [finding(node="n", remedies=(Cordon(reason="x"),))], "$.remedies"),
        (lambda: [finding(remedies=(PluginAction(name="x"),))], "undeclared action"),
        (lambda: [finding(remedies=(RestartInventory(settle=timedelta.max),))], "a wait of"),
        (lambda: [Remember("key", {1, object()})], "bad Remember"),
        (lambda: [Remember(str(n), secrets.token_hex(100_000)) for n in range(8)], "768 KiB"),
        (lambda: [Wake(datetime(2030, 1, 1))], "time zone"),  # noqa: DTZ001
    ],
)
def test_a_hook_that_fails_or_gives_an_invalid_result(check, work, cause):
    assert cause in check(doing(work))


def test_a_hook_that_hangs(check):
    released = threading.Event()
    try:
        assert "did not answer within 2 s" in check(doing(released.wait))
    finally:
        released.set()


class Misspelt:
    @hookimpl
    def gpu_helth(self): ...


class WrongParameter:
    @hookimpl
    def gpu_health(self, nod): ...


class Unmarked:
    def gpu_health(self): ...


class Unbuildable:
    def __init__(self):
        raise SystemExit("no licence")


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        (Misspelt, "gpu_helth"),
        (WrongParameter, "nod"),
        (Unmarked, "@hookimpl"),
        (Unbuildable, "no licence"),
    ],
)
def test_a_plugin_that_cannot_be_loaded(check, plugin, cause):
    assert cause in check(plugin)


HOOK = "from akash_ext import *\nimport time\n@hookimpl\ndef inventory_gate(now):\n    "
STRANGERS = {
    "hangs": HOOK + "time.sleep(600)",
    "exits": HOOK + "raise SystemExit(1)",
    "unimportable": "import no_such_module",
    "unwanted": "raise SystemExit('a plugin that is not enabled must not even be imported')",
    "ticks": HOOK
    + "yield Wake(now)\n    "
    + "yield Finding(code='tick', severity='info', message=str(now), sources=())",
}


def test_the_loop_goes_on_beside_installed_plugins_that_hang_or_exit(tmp_path):
    config = {
        "plugins": only("hangs", "exits", "ticks"),
        "hooks": {"timeout_seconds": 2},
    }
    product = Product(tmp_path / "product", config, env=install(tmp_path / "site", **STRANGERS))
    try:
        product.start()
        named = {"hangs", "exits"}
        failed = lambda: {f["details"]["plugin"] for f in product.findings("plugin-failed")}  # noqa: E731
        eventually(failed, equals=named)
        tick = product.wait_for_finding("tick")
        eventually(lambda: product.findings("tick")[0]["message"] != tick["message"])

        assert product.get("/healthz").status_code == 200
        assert product.stop() == 0
    finally:
        product.kill()
    assert sorted(entry["plugin"] for entry in product.logs(level="error")) == sorted(named)


def test_a_plugin_that_fails_to_load_stops_the_start(tmp_path):
    env = install(tmp_path / "site", **STRANGERS)
    product = Product(tmp_path / "product", {"plugins": only("unimportable")}, env=env)
    result = product.command("run")
    assert result.returncode == 2
    assert "plugins.unimportable: it failed to load: ModuleNotFoundError" in result.stderr

    config = load_config({"http": {"operator_listen": ""}})
    with pytest.raises(ConfigError, match="no licence"), Host(config, {"mine": Unbuildable}):
        pass


def test_memory_that_grows_call_by_call_is_refused_before_it_outgrows_a_configmap():
    replay = Replay({"hoarder": (plugin := Saying())})
    for number in range(7):
        say(replay, plugin, Remember(str(number), secrets.token_urlsafe(110_000)))
    with pytest.raises(Exception, match="memory of one subject would be over 768 KiB"):
        say(replay, plugin, Remember("small", 1), Remember("7", secrets.token_urlsafe(110_000)))

    say(replay, plugin, Remember("0", None))
    say(replay, plugin)
    assert sorted(plugin.memory) == list("123456")


def test_a_plugins_memory_of_all_subjects_is_limited_too():
    replay = Replay({"hoarder": doing(lambda: [Remember("key", "x" * 250_000)])})
    replay.put(*(make_node(f"node{number}") for number in range(130)))
    with pytest.raises(Exception, match="memory would be over 32 MiB in all"):
        replay.put(*(make_node(f"more{number}") for number in range(10)))
