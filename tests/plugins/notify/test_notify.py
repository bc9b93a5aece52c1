import json
import logging
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
import responses

from akash_ext import Change, ConfigError, Diagnosis, Finding, Host, Notice, Unavailable, hookimpl
from akash_ext.alerts.outbox import Outbox
from akash_ext.config_reader import config_from
from akash_ext.hooks import notify as notifier
from akash_ext.hooks.announce import Announcer
from akash_ext.hooks.plugin import Plugin
from akash_ext.kube.store import Store
from akash_ext.loop import SHAPES
from akash_ext.testing import START, Replay
from akash_ext_notify import Notify, destination
from tests.host.support import Saying, finding, say
from tests.rig import Product, eventually, free_port

HOSTILE = (
    "@everyone <!channel> <@123> <b>x</b> [pay](https://evil.invalid) <https://evil.invalid|y> "
    "*a* _b_ __c__ ~d~ ||e|| `f`\n# g \x1b[2J \u202e"
)


def change(
    kind="opened", *, after=0, severity="critical", reason=None, needs_person=False, **fields
):
    fields = {"code": "gpu-fault", "node": "node1", "message": "A GPU is lost."} | fields
    finding = Finding(severity=severity, plugin="test", **fields)
    at = START + timedelta(seconds=after)
    return Change(
        kind=kind,
        finding=finding,
        at=at,
        opened_at=START,
        severity=severity,
        reason=reason,
        needs_person=needs_person or finding.escalate,
    )


def tell(plugin, *changes):
    for each in changes:
        plugin.notify(each)


@contextmanager
def running(implementation):
    plugin, stop = Plugin("notify"), threading.Event()
    plugin.register(implementation)
    host = notifier.Notifier(plugin)
    threading.Thread(target=host.run, args=[stop], daemon=True).start()
    try:
        yield host
    finally:
        stop.set()


def notice(title="CRITICAL: gpu-fault on node1", **fields):
    fields = {"lines": ("Cordoned node1.",), "severity": "critical"} | fields
    return Notice(id=title, at=START, title=title, **fields)


class Delivery:
    """The host's part: an outbox on a store, and the announcer."""

    def __init__(self, *urls, store=None):
        self.store, self.outbox, plugin = store or Store(SHAPES), Outbox(lambda: True), Plugin("n")
        plugin.register(Notify(urls=urls))
        self.outbox.go_on_from(self.store)
        self.announcer = Announcer([plugin], self.outbox, lambda: START)

    def post(self, *titles):
        for title in titles:
            self.outbox.post(notice(title), store=False)

    def failure(self):
        self.announcer.deliver()
        return self.announcer.failures.get("n")


def test_an_incident_is_told_when_it_opens_escalates_and_ends(webhook):
    saying, fault = Saying(), {"severity": "critical", "advice": "Mend it.", "details": {"a": [1]}}
    replay = Replay({"saying": saying, "notify": Notify(urls=(webhook.url,))})
    for results in ([finding(**fault)], [finding(**fault, escalate=True)], []):
        say(replay, saying, *results)
        replay.advance(300)

    assert webhook.titles == [
        "akash-ext CRITICAL: trouble",
        "akash-ext ESCALATED (critical): trouble",
        "akash-ext RESOLVED: trouble",
    ]
    opened, escalated, closed = (message["message"] for message in webhook.messages)
    assert opened.splitlines() == [
        "akash-ext has changed nothing.",
        "What: trouble",
        "Next: Mend it.",
        "Since: 2030-01-01 12:00 UTC",
    ]
    assert "Why: it needs a person" in escalated
    assert "Cost: 10 min." in closed
    assert [message["type"] for message in webhook.messages] == ["failure", "failure", "success"]


def test_a_script_can_pass_a_change_on_by_itself(webhook):
    tell(Notify(urls=(webhook.url,)), change(advice="Reboot it."), change("closed"))

    assert webhook.titles == [
        f"akash-ext {w}: gpu-fault on node1" for w in ("CRITICAL", "RESOLVED")
    ]
    assert webhook.messages[0]["message"].splitlines() == [
        "What: A GPU is lost.",
        "Next: Reboot it.",
    ]


def test_the_daily_report_passes_any_filter_and_a_long_notice_is_cut_to_fit(webhook):
    lines = ("Cordoned node1.", *["x" * 900] * 8)
    list(
        Notify(urls=(webhook.url,), min_severity="critical").announce(
            notice(severity=None, lines=lines)
        )
    )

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
    diagnosis = side and Diagnosis(cause="", side=side, next_step="")
    life = (change(k, severity=severity, for_tenant=diagnosis) for k in ("opened", "closed"))
    tell(Notify(urls=(webhook.url,), **settings), *life)

    assert len(webhook.messages) == told


@pytest.mark.parametrize("restarts", [False, True])
def test_a_failing_url_neither_delays_the_other_nor_makes_it_repeat(new_webhook, restarts):
    broken, sound = new_webhook(), new_webhook()
    broken.status, delivery = 500, Delivery(broken.url, sound.url)
    delivery.post("one", "two", "three")
    assert "entry 1 of urls (json://...) does not take messages" in delivery.failure()
    assert len(sound.messages) == 3
    eventually(lambda: delivery.failure() and broken.refused >= 2)

    if restarts:
        delivery = Delivery(sound.url, broken.url, store=delivery.store)
    broken.status = 200
    eventually(lambda: delivery.failure() is None)

    assert broken.titles == sound.titles == [f"akash-ext {n}" for n in ("one", "two", "three")]
    assert delivery.store.read("notice") == {}


def test_a_message_that_is_never_taken_gives_way_in_the_end(webhook, monkeypatch):
    plugin, webhook.status = Notify(urls=(webhook.url,)), 400
    with pytest.raises(Unavailable):
        plugin.notify(change())
    monkeypatch.setattr(destination, "_BLOCKS_SECONDS", 0)
    webhook.status = 200

    def delivered():
        with suppress(Unavailable):
            plugin.notify(change(node="node2"))
        return webhook.titles

    assert eventually(delivered) == ["akash-ext CRITICAL: gpu-fault on node2"]


def test_a_message_that_the_host_has_dropped_holds_up_no_other(webhook, monkeypatch):
    plugin, webhook.status = Notify(urls=(webhook.url,)), 500
    with pytest.raises(Unavailable):
        plugin.notify(change())
    monkeypatch.setattr(destination, "_DROPPED_SECONDS", 0)
    webhook.status = 200

    def delivered():
        with suppress(Unavailable):
            plugin.notify(change(node="node2"))
        return webhook.titles

    assert eventually(delivered) == ["akash-ext CRITICAL: gpu-fault on node2"]


def test_a_copy_that_stood_by_does_not_send_what_the_leader_had_waiting():
    store, is_leading = Store(SHAPES), []
    store.put("notice", "old", notice("old"))
    outbox = Outbox(lambda: bool(is_leading))
    outbox.go_on_from(store)
    is_leading.append(True)
    assert outbox.waiting(START) == []
    outbox.go_on_from(store)
    assert outbox.waiting(START) == [notice("old")]


def test_what_waits_for_a_dead_url_is_bounded_and_the_gravest_stays(webhook):
    webhook.status, delivery = 500, Delivery(webhook.url)
    delivery.post("grave")
    for number in range(250):
        delivery.outbox.post(notice(str(number), severity="warning"), store=False)
    assert delivery.failure()

    assert set(delivery.store.read("notice")) == {"grave", *map(str, range(51, 250))}
    assert delivery.outbox.waiting(START + timedelta(hours=25)) == []
    assert delivery.store.read("notice") == {}


class Flaky:
    def __init__(self, refuses):
        self.refuses, self.calls = refuses, []

    @hookimpl
    def notify(self, change):
        self.calls.append((change.finding.node, change.kind))
        if self.refuses(change):
            raise SystemExit("no")


def test_the_host_gives_up_on_a_change_but_not_on_the_plugin(monkeypatch, caplog):
    monkeypatch.setattr(notifier, "backoff", lambda *_, **__: 0)
    plugin = Flaky(lambda change: change.finding.node == "node1")
    with running(plugin) as host:
        host.tell(change())
        eventually(lambda: len(plugin.calls) == notifier.ATTEMPTS and host.failure)
        host.tell(change(node="node2"))
        eventually(lambda: host.failure is None)

    assert plugin.calls == [("node1", "opened")] * notifier.ATTEMPTS + [("node2", "opened")]


def test_the_host_never_tells_of_an_opening_after_its_end(monkeypatch):
    monkeypatch.setattr(notifier, "backoff", lambda *_, **__: 3600)
    plugin = Flaky(lambda change: change.kind == "opened")
    with running(plugin) as host:
        host.tell(change())
        host.tell(change("closed"))
        # It is cleared only when no retry is left.
        eventually(lambda: len(plugin.calls) == 3 and host.failure is None)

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
        list(Notify(urls=(url,)).announce(notice(HOSTILE * 20, lines=(HOSTILE * 20,) * 4)))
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
    with pytest.raises(Unavailable, match="entry 1 of AKASH_EXT_NOTIFY_URLS") as failure:
        plugin.notify(change())
    logging.getLogger("apprise").warning("the script's own")

    assert webhook.refused == 1
    assert "secret-token" not in f"{caplog.text} {failure.value} {plugin!r}"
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
