"""Closes that the chain refuses, deadlines that do not apply, and a log that is not understood."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import Bidding, Host, Order, ProviderStatus, load_config
from akash_ext.sources.provider.status import decode_status
from akash_ext.testing import Replay, make_lease_id, make_node, make_pod
from akash_ext_bid_watch import BidWatch
from akash_ext_outages import Outages
from akash_ext_pod_status import PodStatus
from tests.rig import consistently, eventually
from tests.sources.provider_logs import OWNER, STYLES, Log

NOT_STARTED = "reclamation not started; call MsgLeaseStartReclaim first"
GIVEN_UP, MONITOR = "deployment failed.  closing lease.", "deployment-monitor"
WINDOW = ProviderStatus(reclamation_window=timedelta(days=1))


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize(
    ("error", "code", "commands"),
    [
        (NOT_STARTED, "lease-close-refused", ["start-reclaim", "close"]),
        ("out of gas", "lease-close-refused", ["close"]),
        ("lease not active", "lease-given-up", []),
    ],
)
def test_a_saved_log_tells_that_a_close_failed(save, style, error, code, commands):
    log, lease = Log(**style), f"{OWNER}/7/1/1/akash1provider"
    log.say(GIVEN_UP, MONITOR, "E", lease=lease)
    log.say("closing deployment", MONITOR, "E", lease=lease, err=error)
    [found] = Host(load_config({})).check([save(log.text)]).findings
    assert (found.code, found.severity) == (code, "warning")
    assert [text.split()[0] for text in found.advice.split("tx market bid ")[1:]] == commands


def test_a_refused_close_lasts_until_the_lease_is_gone():
    replay, id = Replay({"bid-watch": BidWatch()}), make_lease_id()
    replay.start_lease("lease1", id)
    order = Order(id=str(id), owner=id.owner, ended_at=replay.now)
    replay.put(status=WINDOW, bidding=Bidding(given_up=(order,)))
    replay.advance(6)
    replay.put(bidding=Bidding(given_up=(order, replace(order, detail=NOT_STARTED))))
    replay.restart()
    replay.put(bidding=Bidding())
    replay.advance(86400)
    assert [(c.kind, c.finding.code) for c in replay.changes] == [("opened", "lease-close-refused")]

    replay.end_lease("lease1")
    assert replay.findings() == []


def test_live_a_refused_close(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider("0.16.5")
    provider.reclamation_seconds = 86400
    product = rig.start_product()
    order = provider.order(gpu=1)
    lease = f"{order.id}/{order.win().provider}"
    provider.log("E", GIVEN_UP, MONITOR, lease=lease)
    consistently(lambda: product.findings("lease-given-up"), 0.5, equals=[])
    provider.log("E", "closing deployment", MONITOR, lease=lease, err=NOT_STARTED)
    assert NOT_STARTED in product.wait_for_finding("lease-close-refused")["message"]

    order.close()
    eventually(lambda: product.findings("lease-close-refused"), equals=[])


@pytest.mark.parametrize(("given", "days"), [(86400 * 10**9, 1), (0, 0), ("24h", 0), (1e300, 0)])
def test_the_window_in_status(save, given, days):
    text = json.dumps({"cluster": {"inventory": {"available": {}}}, "reclamation_window": given})
    saved = Host(load_config({})).check([save(text)]).cluster.status
    for status in (decode_status(text.encode()), saved):
        assert status.reclamation_window == (timedelta(days=days) or None)


@pytest.mark.parametrize("has_window", [False, True])
def test_nobody_is_told_a_deadline_that_does_not_apply(has_window):
    replay = Replay({"pod-status": PodStatus(), "outages": Outages()})
    replay.put(make_node(), pod := make_pod(), status=WINDOW if has_window else ProviderStatus())
    for _ in range(6):
        pod = replay.exit(pod, 1)
        replay.advance(20)
    waiting = {"node": None, "phase": "Pending", "reason": "Unschedulable", "ready": False}
    replay.put(make_pod("big-0", gpus=9, namespace="lease2", **waiting))
    replay.change_node("node1", ready=False)
    replay.advance(120)

    texts = {found.code: str(found) for found in replay.findings()}
    phrase = "reclamation notice" if has_window else "about 8 minutes"
    quoting = {code for code, text in texts.items() if phrase in text}
    assert quoting >= {"node-down", "pod-unplaceable", "service-exited"}
    assert any("about 8 minutes" in text for text in texts.values()) != has_window


def test_a_log_that_is_not_understood_stays_reported_until_one_is():
    replay = Replay({"bid-watch": BidWatch()})
    replay.set_source("provider-log", "unknown")
    replay.advance(60)
    assert replay.findings("log-not-understood") == []
    replay.put(log_not_understood=True)
    replay.advance(60)
    replay.restart()
    replay.put(log_not_understood=False)
    assert replay.findings("log-not-understood")

    replay.set_source("provider-log", "ok")
    assert replay.findings("log-not-understood") == []


@pytest.mark.parametrize(
    ("version", "code"), [("0.16.5", "release-faults"), ("0.17.0", "release-unknown")]
)
def test_a_release_newer_than_any_that_is_known(save, version, code):
    text = (
        "NAME\tNAMESPACE\tREVISION\tUPDATED\tSTATUS\tCHART\tAPP VERSION\nakash-provider\t"
        f"akash-services\t1\t2025-01-15 11:00:00 +0000 UTC\tdeployed\tprovider-19.1.0\t{version}\n"
    )
    [found] = Host(load_config({})).check([save(text)]).findings
    assert (found.code, f"provider v{version} " in found.message) == (code, True)
