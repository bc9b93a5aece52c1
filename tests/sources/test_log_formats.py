"""The JSON and plain formats of provider v0.16.5, and logs that are not understood."""

import json
from datetime import UTC, datetime

import pytest

from akash_ext import Host, load_config
from akash_ext.offline.limits import PASTE_BYTES
from akash_ext.sources.provider.log_lines import FormatCheck, last_error, parse_line
from akash_ext.sources.provider.orders import OrderLedger
from akash_ext.sources.provider.saved_log import read_provider_log
from tests.plugins.reservation_release.test_wrapper import WRAPPER
from tests.rig import consistently, eventually
from tests.rig.behaviour import Behaviour
from tests.sources.provider_logs import INVENTORY, OWNER, STYLES, Log, busy_log

ID = f"{OWNER}/1/1/1"
NEW_FORMATS = pytest.mark.parametrize("format", ["json", "plain"])
START_UP = ["Akash node not ready. Retrying"] * 30


@pytest.fixture
def check(save):
    return lambda text: Host(load_config({})).check([save(text)])


@pytest.mark.parametrize(
    ("line", "hour"),
    [
        ('2026-10-12T12:00:00-04:00 INFO bidengine-order bid complete {"oid": "ID"}', 16),
        ('12:00PM \x1b[34mINFO\x1b[0m bidengine-order bid complete {"oid": "ID"}', None),
        ('2026-10-12T09:00:00Z INFO bidengine-order bid complete {"price": 1, "oid": "ID"}', 9),
        ('2026-10-12T09:00:00Z 1:00PM INFO bidengine-order bid complete {"oid": "ID"}', 9),
        ('INFO bidengine-order bid complete {"oid": "ID"}', None),
        ('{"level":"info","module":"bidengine-order","message":"bid complete","oid":"ID"}', None),
        (
            '2026-10-12T09:00:00Z stdout F {"level":"info","time":"12:00PM",'
            '"module":"bidengine-order","message":"bid complete","oid":"ID"}',
            9,
        ),
    ],
)
def test_each_style_of_time(check, line, hour):
    line = line.replace('"ID"', f'"{ID}"')
    at = hour and datetime(2026, 10, 12, hour, tzinfo=UTC)
    assert parse_line(line.encode())[:3] == ("placed", ID, at)
    report = check(line + "\n")
    assert [(order.id, order.bid_at) for order in report.cluster.orders] == [(ID, at)]
    assert report.as_dict()["unread"] == []


@NEW_FORMATS
def test_a_log_too_long_for_a_paste_gives_the_orders_of_the_earlier_format(check, format):
    def orders(**style):
        log, *_ = busy_log(300, checks=0, **style)
        log.chatter(2000)
        quiet = "".join(f"{line}\n" for line in log.lines[-4000:]).encode()
        found = check(log.text + quiet * (PASTE_BYTES // len(quiet))).cluster.orders
        return [(o.id, o.outcome, o.reason, o.held, o.total) for o in found]

    assert len(earlier := orders(colour=True)) == 300
    assert orders(format=format) == earlier


@NEW_FORMATS
def test_a_quiet_log_in_which_the_provider_is_upgraded(format):
    before, after = Log(colour=True), Log(format=format)
    before.decline(ID)
    after.reserve(later := f"{OWNER}/2/1/1")
    orders, _ = read_provider_log([before.text, before.text + after.text])
    assert [(order.id, order.total.gpu) for order in orders] == [(ID, 0), (later, 2)]


@NEW_FORMATS
def test_the_inventory_operators_errors(check, format):
    log = Log(format=format)
    log.say("rest listening", "operator-inventory")
    log.say("unable to query gpu", "operator-inventory.nodes", "E", node="gpu1", error="no route")
    report = check(log.text)
    [found] = report.findings
    assert '): "unable to query gpu: no route"' in found.message
    assert (report.as_dict()["read"], found.severity) == (
        ["the inventory operator's log"],
        "warning",
    )


@NEW_FORMATS
def test_the_providers_other_errors_quote_no_manifest(check, format):
    log = Log(format=format)
    error = 'Deployment "web" is invalid: env KEY=hunter2'
    log.say("applying deployment", "deployment-manager", "E", lease=f"{ID}/akash1p", error=error)
    [found] = check(log.text).findings
    assert '"applying deployment: Deployment ... is invalid: env ..."' in found.message
    assert "hunter2" not in str(found)


@NEW_FORMATS
def test_the_last_error_before_an_exit(format):
    log = Log(format=format)
    log.say("client is not running", "provider", "E", error="refused")
    log.say("bid failed", level="E", order=ID, error="out of gas")
    lines = log.text.splitlines()
    assert last_error(lines) == "ERR client is not running module=provider err=refused"
    assert last_error([*lines, b"ERROR cannot read the key"]) == "ERROR cannot read the key"


def ledger_of(lines):
    ledger = OrderLedger()
    for line in filter(None, (parse_line(text.encode()) for text in lines)):
        ledger.note(line)
    return ledger


@NEW_FORMATS
@pytest.mark.parametrize("hidden", ["nothing", "reservation requested", "resources dump"])
def test_what_was_dropped_is_known_only_with_sizes_and_snapshots(format, hidden):
    log = Log(format=format)
    log.chatter(0)
    log.reserve(ID)
    held = ledger_of(line for line in log.lines if hidden not in line).dropped
    log.end(ID, "closed")
    ended = ledger_of(line for line in log.lines if hidden not in line).dropped
    gpus = [None if each is None else each.gpu for each in (held, ended)]
    assert gpus == ([0, 2] if hidden == "nothing" else [None, None])


def is_understood(lines):
    check = FormatCheck()
    for text in map(str.encode, lines):
        check.note(text, parse_line(text))
    return check.is_understood


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_scripts_traces_and_bursts_do_not_make_a_known_log_unknown(style):
    log = Log(**style)
    log.restart()
    for number in range(30):
        log.say("reservation status update", INVENTORY, "D", order=f"{OWNER}/{number}/1/1")
    assert is_understood(START_UP + log.lines)
    for message in ("creating catchup order", "group fetched"):
        for number in range(30):
            log.say(message, order=f"{OWNER}/{number}/1/1")
    trace = ["main.run()", "\t/go/src/provider/bidengine/order.go:447"] * 30
    assert is_understood(START_UP + log.lines + trace)


@pytest.mark.parametrize(
    ("before", "after"), [('"oid"', '"order_id"'), ('"message":"', '"message":"now '), ("{", "[")]
)
def test_a_new_key_message_or_format_is_not_understood(check, before, after):
    log = busy_log(10, format="json", checks=0)[0]
    changed = [line.replace(before, after) for line in log.lines]
    assert (is_understood(log.lines), is_understood(changed)) == (True, False)
    if before != "{":
        report = check("\n".join(changed))
        assert [each.code for each in report.findings] == ["log-not-understood"]
        assert report.cluster.sources["provider-log"].state == "unknown"


def test_live_a_change_of_format_is_noticed_in_both_directions(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider("0.16.5")
    product = rig.start_product()
    provider.order(cpu="0.1")

    provider.behaviour = Behaviour.of("0.16.5", log_format="unknown")
    for _ in range(2):
        provider.order(cpu="0.1").close()
    product.wait_for_finding("log-not-understood")

    provider.behaviour = Behaviour.of("0.16.5", log_format="plain")
    provider.order(cpu="0.1")
    eventually(lambda: product.findings("log-not-understood"), equals=[])


def log_state(product):
    sources = json.loads(product.command("check", "--json").stdout)["sources"]
    return next(each["state"] for each in sources if each["name"] == "provider-log")


@pytest.mark.parametrize(
    ("version", "switches", "state"),
    [
        ("0.6.4", {}, "ok"),
        ("0.16.2", {}, "ok"),
        ("0.16.5", {}, "ok"),
        ("0.16.5", {"log_format": "plain"}, "ok"),
        ("0.16.5", {"hides_debug_lines": False}, "ok"),
        ("0.16.5", {"log_format": "unknown"}, "unknown"),
        ("0.16.5", {}, "absent"),
    ],
    ids=["v0.8", "v0.10", "json", "plain", "json with debug", "unknown", "no log"],
)
def test_live_the_cap_and_the_release_work_with_any_log(rig, version, switches, state):
    rig.add_node("node1", gpus=8)
    (script := rig.folder / "price.sh").write_text(WRAPPER.read_text() + "echo 1.5\n")
    script.chmod(0o755)
    provider = rig.start_provider(version, price_script=script, **switches)
    product = rig.start_product({"provider": {"follow_log": state != "absent"}})
    provider.script_environment = {"AKASH_EXT_URL": product.url}

    provider.order(gpu=8).close()
    eventually(lambda: provider.available("gpu"), equals=8)
    orders = [provider.order(cpu="0.1", memory="64Mi") for _ in range(50)]

    assert [order.state for order in orders] == ["open"] * 20 + ["declined"] * 30
    assert log_state(product) == state
    if state == "unknown":
        product.wait_for_finding("log-not-understood")
    else:
        consistently(lambda: product.findings("log-not-understood"), 0.2, equals=[])
