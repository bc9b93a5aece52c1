"""Plugins from files, secret settings, and forms of a hook that work or are refused by name."""

import json
import secrets
from dataclasses import dataclass, field

import pytest

from akash_ext import ConfigError, Host, Order, hookimpl, load_config
from akash_ext.testing import Replay, make_node
from tests.host.support import Saying, finding, install
from tests.rig import Product, objects

OPENING = "from __future__ import annotations\nfrom dataclasses import *\nfrom akash_ext import *\n"
CLASS = """
@dataclass
class {0}:
    word: str = "{0}"
    wait: Seconds = 1

    @hookimpl
    def cluster_health(self):
        yield Finding(code="said", severity="info", message=self.word)
"""
MODULE = """
@hookimpl
def cluster_health():
    yield Finding(code="said", severity="info", message="module")
"""
FAILING = """
import json

def parse(text):
    return json.loads(text)

@hookimpl
def cluster_health():
    try:
        parse("{")
    except ValueError:
        raise RuntimeError("no answer")
"""


@pytest.fixture
def said(tmp_path, save):
    def said(source, table):
        (tmp_path / "json.py").write_text(OPENING + source)
        (tmp_path / "config.toml").write_text(f"[plugins.mine]\n{table}")
        host = Host(load_config(tmp_path / "config.toml"))
        report = host.check([save(json.dumps(objects.node("node1")))])
        return [each.message for each in report.findings if each.plugin in ("mine", "host")]

    return said


@pytest.mark.parametrize(
    ("source", "table", "messages"),
    [
        (MODULE, 'file = "json.py"', ["module"]),
        (CLASS.format("One"), 'file = "json.py"\nword = "set"', ["set"]),
        (CLASS.format("One") + CLASS.format("Two"), 'file = "json.py:Two"', ["Two"]),
        ("raise SystemExit", 'file = "json.py"\nenabled = false', []),
    ],
)
def test_a_file_beside_the_config_is_a_plugin(said, tmp_path, source, table, messages):
    assert said(source, table) == messages
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('file = "jsno.py"', "there is no file .*jsno.py"),
        ("file = 3", "file must be like"),
        ('file = "json.py:Tow"', "has no Tow; the nearest valid name is 'Two'"),
        ('file = "json.py"', 'write "json.py:One" or "json.py:Two"'),
        ('file = "json.py:One"\nwait = -1', "plugins.mine.wait"),
        ('file = "json.py:One"\nword = { env = "NO_SUCH" }', "word: .* NO_SUCH is not set"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(said, table, cause):
    with pytest.raises(ConfigError, match=cause):
        said(CLASS.format("One") + CLASS.format("Two"), table)


def test_an_error_has_its_file_line_and_cause(said):
    [message] = said(FAILING, 'file = "json.py"')
    assert "RuntimeError: no answer (json.py, line 15), caused by JSONDecodeError: " in message
    assert message.endswith(" (json.py, line 8)")
    assert "(json.py, line 4)" in said("def (", 'file = "json.py"')[0]
    assert "'nothing' (json.py, line 4)" in said("import nothing", 'file = "json.py"')[0]


@dataclass
class Caller:
    where: str
    others: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    file: str = ""

    @hookimpl
    def gpu_health(self):
        raise OSError(f"{self.others} refused {self.where} for {self.labels} in {self.file}")


def test_a_secret_comes_from_the_environment_and_stays_out_of_errors(monkeypatch):
    monkeypatch.setenv("TOKEN", secrets.token_hex(200) + "\n")
    secret = {"env": "TOKEN"}
    table = {"where": secret, "others": [secret], "labels": {"env": "prod"}, "file": "its.own"}
    replay = Replay({"caller": Caller}, config={"plugins": {"caller": table}})
    with pytest.raises(RuntimeError) as failure:
        replay.put(make_node())
    assert "('(hidden)',) refused (hidden) for {'env': 'prod'} in its.own" in str(failure.value)


def test_parts_of_a_secret_stay_out_too(monkeypatch):
    class Quoting(Caller):
        @hookimpl
        def gpu_health(self):
            raise OSError(self.where.split("/")[2], self.others[1])

    word = secrets.token_hex(8)
    for name, value in {"A": f"http://me:{word}@host/", "B": "admin", "C": "admin-tail"}.items():
        monkeypatch.setenv(name, value)
    table = {"where": {"env": "A"}, "others": [{"env": "B"}, {"env": "C"}]}
    with pytest.raises(RuntimeError, match=r"me:\(hidden\)@host\] \(hidden\) "):
        Replay({"it": Quoting}, config={"plugins": {"it": table}}).put(make_node())


class Twice:
    def __init__(self):
        self.told = []

    @hookimpl(specname="cluster_health")
    def one(self):
        yield finding("one")

    @hookimpl(specname="cluster_health")
    def two(self):
        return finding("two")

    @hookimpl(specname="screen_bid")
    def refuse(self):
        return "no"

    @hookimpl(specname="screen_bid")
    def shrug(self):
        return ""

    @hookimpl
    async def notify(self, change):
        self.told.append(change.finding.code)


def test_every_implementation_counts_and_notify_may_be_async():
    replay = Replay({"twice": (plugin := Twice())})
    assert (sorted(plugin.told), replay.screen(Order())) == (["one", "two"], "no")


class Wrapping:
    @hookimpl(wrapper=True)
    def inventory_gate(self):
        return [[finding("wrapped")] for _ in (yield)]


class AsyncJudge:
    @hookimpl
    async def gpu_health(self): ...


class YieldingNotifier:
    @hookimpl
    def notify(self):
        yield


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        (Wrapping, "inventory_gate has wrapper=True"),
        (AsyncJudge, "gpu_health is async"),
        (YieldingNotifier, "notify has a yield"),
    ],
)
def test_a_hook_that_could_never_be_heard_is_refused(plugin, cause):
    with pytest.raises(RuntimeError, match=cause):
        Replay({"odd": plugin})


def test_a_plugin_may_wrap_its_own_hook():
    class Both(Saying):
        around = hookimpl(wrapper=True, specname="inventory_gate")(lambda self: (yield)[:0])

    assert Replay({"both": Both(finding())}).findings() == []


def test_a_package_that_claims_a_built_ins_name_is_refused_aloud(tmp_path):
    env = install(tmp_path / "site", notify="raise SystemExit('it must not be imported')")
    listed = Product(tmp_path / "product", env=env).command("plugins", "--json")
    rows = {row["name"]: row for row in json.loads(listed.stdout)["plugins"]}
    assert (listed.returncode, rows["notify"]["state"]) == (1, "enabled")
    assert "rename the entry point of test-plugins" in rows["notify@test-plugins"]["error"]
