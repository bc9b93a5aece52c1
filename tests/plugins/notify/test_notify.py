import json
import logging
import re
import subprocess
import sys

import pytest
import responses

from akash_ext import (
    Change,
    ConfigError,
    Destination,
    Finding,
    Host,
    Notice,
    hookimpl,
)
from akash_ext.alerts.outbox import Outbox
from akash_ext.config_reader import config_from
from akash_ext.hooks.plugin import Plugin
from akash_ext.kube.store import Store
from akash_ext.stored import SHAPES
from akash_ext.testing import START, Replay
from akash_ext_notify import Notify
from tests.host.support import Saying, finding, say
from tests.rig import Product, free_port

HOSTILE = (
    "@everyone <!channel> <@123> <b>x</b> [pay](https://evil.invalid) <https://evil.invalid|y> "
    "*a* _b_ __c__ ~d~ ||e|| `f`\n# g \x1b[2J \u202e"
)


def change(kind="opened", node="node1"):
    said = Finding(code="gpu-fault", severity="critical", message="", node=node, plugin="test")
    return Change(kind=kind, finding=said, at=START, opened_at=START, severity="critical")


def notice(title="CRITICAL: gpu-fault on node1", **fields):
    fields = {"lines": ("Cordoned node1.",), "severity": "critical"} | fields
    return Notice(id=title, at=START, title=title, **fields)


class Delivery:
    """The host's outbox for one plugin, on a store and a fake clock."""

    def __init__(self, implementation, store=None, may_send=lambda: True):
        self.store, self.seconds, plugin = store or Store(SHAPES), 0, Plugin("notify")
        plugin.register(implementation)
        self.outbox = Outbox([plugin], may_send, lambda: self.seconds)
        self.outbox.restore(self.store)

    def post(self, *notices):
        for each in notices:
            self.outbox.post(notice(each) if isinstance(each, str) else each, store=False)
        return self.after(0)

    def after(self, seconds):
        """Deliver what is due by then, and return the plugin's failure."""
        self.seconds += seconds
        self.outbox.deliver()
        return self.outbox.failures.get("notify")


def to(*urls, store=None, **settings):
    return Delivery(Notify(urls=urls, **settings), store)


def test_an_incident_is_told_when_it_opens_escalates_and_ends(webhook):
    saying, fault = Saying(), {"severity": "critical", "advice": "Fix it.", "title": "It is broken"}
    replay = Replay({"saying": saying, "notify": Notify(urls=(webhook.url,))})
    for results in ([finding(**fault)], [finding(**fault, escalate=True)], []):
        say(replay, saying, *results)
        replay.advance(300)

    assert webhook.titles == [
        "akash-ext CRITICAL: It is broken (trouble)",
        "akash-ext ESCALATED (critical): It is broken (trouble)",
        "akash-ext RESOLVED: trouble is over",
    ]
    opened, _, closed = (message["message"] for message in webhook.messages)
    assert opened.splitlines() == [
        "trouble",
        "Done: Nothing was changed.",
        "Next: Fix it.",
        "Since: 2030-01-01 12:00 UTC",
    ]
    assert "Cost: 10 min." in closed
    assert [message["type"] for message in webhook.messages] == ["failure", "failure", "success"]


def test_the_daily_report_passes_any_filter_and_a_long_notice_is_cut_to_fit(webhook):
    lines = ("Cordoned node1.", *["x" * 900] * 8)
    to(webhook.url, min_severity="critical").post(notice(severity=None, lines=lines))

    [body] = (message["message"] for message in webhook.messages)
    assert (body.splitlines()[0], len(body.splitlines())) == ("Cordoned node1.", 9)
    assert len(body) < 1800


@pytest.mark.parametrize(
    ("settings", "severity", "side", "told"),
    [
        ({}, "info", None, 0),
        ({}, "warning", "tenant", 0),
        ({}, "warning", "provider", 2),
        ({}, "warning", "unknown", 2),
        ({"tenant_faults": True}, "warning", "tenant", 2),
        ({"min_severity": "info"}, "info", None, 2),
        ({"min_severity": "critical"}, "warning", None, 0),
    ],
)
def test_what_is_told_by_default_and_by_choice(webhook, settings, severity, side, told):
    fields = {"severity": severity, "tenants_fault": side == "tenant"}
    to(webhook.url, **settings).post(notice("opened", **fields), notice("closed", **fields))

    assert len(webhook.messages) == told


@pytest.mark.parametrize("restarts", [False, True])
def test_a_failing_url_neither_delays_the_other_nor_makes_it_repeat(new_webhook, restarts):
    broken, sound = new_webhook(), new_webhook()
    broken.status, delivery = 500, to(broken.url, sound.url)
    failure = delivery.post("one", "two", "three")
    assert "entry 1 of urls (json://...) does not take messages" in failure
    assert len(sound.messages) == 3
    assert delivery.after(30) and broken.refused == 2

    if restarts:
        delivery = to(sound.url, broken.url, store=delivery.store)
    broken.status = 200
    assert delivery.after(30) is None

    assert broken.titles == sound.titles == [f"akash-ext {n}" for n in ("one", "two", "three")]
    assert delivery.store.read("notice") == {}


class Picky:
    def __init__(self, *refused):
        self.refused, self.taken = set(refused), []

    @hookimpl
    def declare_destinations(self):
        yield Destination(name="chat", send=self.send)

    def send(self, notice):
        assert notice.title not in self.refused
        self.taken.append(notice.title)


def test_a_message_that_is_never_taken_gives_way_after_an_hour_and_goes_after_a_day():
    delivery = Delivery(chat := Picky("poison"))
    delivery.post("poison", "next")
    delivery.after(3500)
    assert chat.taken == []
    delivery.after(100)
    assert (chat.taken, set(delivery.store.read("notice"))) == (["next"], {"poison"})
    delivery.after(86_400)
    assert delivery.store.read("notice") == {}


def test_messages_keep_their_order_through_a_long_outage():
    delivery = Delivery(chat := Picky("one", "two", "three"))
    delivery.post("one", "two", "three")
    for _ in range(5):
        delivery.after(3600)
    chat.refused.clear()
    delivery.post("four")

    assert chat.taken == ["one", "two", "three", "four"]


def test_an_announce_hook_is_retried_with_the_names_that_it_has_reached():
    class TwoChats:
        def __init__(self):
            self.calls, self.is_up = [], False

        @hookimpl
        def announce(self, notice):
            self.calls.append((notice.title, notice.reached))
            yield from {"first"} - {*notice.reached}
            assert self.is_up

    delivery = Delivery(plugin := TwoChats())
    assert delivery.post("one", "two")
    plugin.is_up, delivery = True, Delivery(plugin, delivery.store)
    assert delivery.after(0) is None

    assert plugin.calls[:2] == [("one", ()), ("two", ())]
    assert sorted(plugin.calls[2:]) == [("one", ("first",)), ("two", ("first",))]
    assert delivery.store.read("notice") == {}


def test_a_standby_does_not_send_what_the_leader_had_waiting():
    store, is_leading = Store(SHAPES), []
    store.put("notice", "old", notice("old"))
    delivery = Delivery(chat := Picky(), store, lambda: bool(is_leading))
    is_leading.append(True)
    delivery.after(0)
    assert chat.taken == []
    delivery.outbox.restore(store)
    delivery.after(0)
    assert chat.taken == ["old"]


def test_what_waits_for_a_dead_url_is_bounded_and_the_most_severe_stays(webhook):
    webhook.status, delivery = 500, to(webhook.url)
    assert delivery.post("severe", *(notice(str(n), severity="warning") for n in range(250)))

    assert set(delivery.store.read("notice")) == {"severe", *map(str, range(51, 250))}
    delivery.after(25 * 3600)
    assert delivery.store.read("notice") == {}


class Flaky:
    def __init__(self, refuses):
        self.refuses, self.calls = refuses, []

    @hookimpl
    def notify(self, change):
        self.calls.append((change.finding.node, change.kind))
        if self.refuses(change):
            raise SystemExit("no")


def test_the_host_gives_up_on_a_change_but_not_on_the_plugin():
    delivery = Delivery(plugin := Flaky(lambda change: change.finding.node == "node1"))
    delivery.outbox.post_change(change())
    assert all(delivery.after(seconds) for seconds in (0, 30, 900, 30))
    delivery.outbox.post_change(change(node="node2"))

    assert delivery.after(0) is None
    assert plugin.calls == [("node1", "opened")] * 3 + [("node2", "opened")]


def test_the_host_never_tells_of_an_opening_after_its_end():
    delivery = Delivery(plugin := Flaky(lambda change: change.kind == "opened"))
    for kind in ("opened", "closed"):
        delivery.outbox.post_change(change(kind))
        delivery.after(0)

    assert delivery.after(3600) is None
    assert [kind for _, kind in plugin.calls] == ["opened", "opened", "closed"]


@pytest.mark.parametrize(
    "url",
    [
        f"discord://{'1' * 18}/{'t' * 64}",
        f"discord://{'1' * 18}/{'t' * 64}?format=markdown",
        f"slack://T{'A' * 8}/B{'B' * 8}/{'c' * 24}",
        f"tgram://123456789:{'t' * 35}/1234",
    ],
    ids=["discord", "discord-embed", "slack", "telegram"],
)
def test_hostile_names_stay_text_in_chat_services(url):
    """`responses` answers in place of the service: nothing leaves this process."""
    with responses.RequestsMock() as service:
        reply = "ok" if url.startswith("slack") else '{"ok": true}'
        service.post(re.compile(".*"), body=reply)
        to(url).post(notice(HOSTILE * 20, lines=(HOSTILE * 20,) * 4))
        (call,) = service.calls

    texts = [text for text in strings_in(json.loads(call.request.body)) if "everyone" in text]
    assert texts
    for text in texts:
        text = re.sub(r"^<b>(akash-ext.*?)</b>", r"\1", text)  # Telegram's title, by apprise
        assert not re.search(r"[@<>`*~\[\]\x1b\u202e]|\|\||://|\b_|_\b|^#", text, re.MULTILINE)


def strings_in(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)
    elif isinstance(value, str):
        yield value


def test_no_url_reaches_the_log_of_a_script_that_logs_everything(webhook, caplog, monkeypatch):
    caplog.set_level(1)
    monkeypatch.setenv("AKASH_EXT_NOTIFY_URLS", f"json://127.0.0.1:{free_port()}/secret-token\n")
    plugin, webhook.status = Notify(urls=(webhook.url,)), 500
    failure = Delivery(plugin).post("one")
    assert "entry 1 of AKASH_EXT_NOTIFY_URLS" in failure
    logging.getLogger("apprise").warning("the script's own")

    assert webhook.refused == 1
    assert "secret-token" not in f"{caplog.text} {failure} {plugin!r}"
    assert "the script's own" in caplog.text


@pytest.mark.parametrize("url", ["secret-token", "nothing://secret-token", "tgram://secret-token"])
def test_a_bad_url_is_refused_by_its_place_in_the_list(url, webhook, caplog):
    caplog.set_level(1)
    config = config_from({"plugins": {"notify": {"urls": [webhook.url, url]}}}, "config.toml")
    with pytest.raises(ConfigError, match=r"plugins\.notify: entry 2 of urls is not") as failure:
        Host(config)

    assert "secret-token" not in f"{caplog.text} {failure.value}"


def test_without_apprise_it_says_what_to_install(monkeypatch, webhook):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ConfigError, match=re.escape(f"{sys.executable} -m pip install apprise")):
        Host(config_from({"plugins": {"notify": {"urls": [webhook.url]}}}, "config.toml"))


def test_without_urls_apprise_is_not_imported():
    code = "import sys, akash_ext_notify as n; n.Notify(); sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_the_plugins_command_shows_no_url(tmp_path, webhook, options):
    settings = {"plugins": {"notify": {"urls": [webhook.url]}}}
    product = Product(tmp_path, settings, env={"AKASH_EXT_NOTIFY_URLS": webhook.url})
    result = product.command("plugins", *options)

    assert result.returncode == 0, result.stderr
    assert "min_severity" in result.stdout
    assert "secret" not in result.stdout + result.stderr


def test_urgent_urls_get_only_what_needs_a_person_now(new_webhook):
    chat, pager = new_webhook(), new_webhook()
    delivery = to(chat.url, urgent_urls=(pager.url, chat.url))
    delivery.post(notice("now", is_urgent=True), "later", notice("over", is_end=True))
    delivery.post(notice("report", severity=None))

    assert (len(chat.titles), pager.titles) == (4, ["akash-ext now"])


def test_only_an_observed_fix_is_green(webhook):
    to(webhook.url).post(notice("a", is_end=True), notice("b", is_end=True, is_resolved=True))
    assert [message["type"] for message in webhook.messages] == ["failure", "success"]


def test_the_heartbeat_comes_every_minute_while_the_cluster_can_be_read(webhook):
    replay = Replay({"notify": Notify(heartbeat_url=webhook.heartbeat_url)})
    for _ in range(18):
        replay.advance(10)
    assert webhook.heartbeats == 4

    replay.set_source("kubernetes", "unknown")
    replay.advance(600)
    assert webhook.heartbeats == 4


def test_a_heartbeat_url_is_checked_and_never_shown(webhook):
    with pytest.raises(ValueError, match="heartbeat_url must start with http"):
        Notify(heartbeat_url="example.invalid/secret-token")
    plugin, webhook.status = Notify(heartbeat_url=webhook.heartbeat_url), 500
    with pytest.raises(RuntimeError, match="does not take the heartbeat: HTTP 500") as failure:
        Replay({"notify": plugin})
    assert "secret-token" not in f"{failure.value} {plugin!r}"
