"""What programs are written against. A pinned line stays for ever; a new one is added by hand."""

import re
from pathlib import Path

import msgspec

from akash_ext import Bidding, load_config
from akash_ext.clock import system_time
from akash_ext.daemon import Daemon
from akash_ext.web.operator.listener import operator_listener
from akash_ext.web.tenant.listener import tenant_listener
from tests.host.support import crash
from tests.incidents.night import Night
from tests.rig import Product, eventually, free_port

from .surface import json_keys, surface

PINNED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def assert_as_pinned(found, *kinds):
    pinned = {line for line in PINNED if line.split()[0] in kinds}
    assert sorted(pinned - set(found)) == [], "this was promised, and is gone"
    assert sorted(set(found) - pinned) == [], "add this to surface.txt, if it is to be promised"


def test_names_signatures_commands_settings_and_codes():
    kinds = ("python", "hook", "command", "config", "action", "source", "finding")
    assert_as_pinned(list(surface()), *kinds)


def test_routes(tmp_path):
    product = Product(tmp_path, {"http": {"tenant_listen": f"127.0.0.1:{free_port()}"}})
    backend = Daemon(load_config(product.config_file), [], system_time, dry_run=True).backend
    listeners = {
        "operator": operator_listener(backend),
        "tenant": tenant_listener(backend.config.http, backend.world, backend.has_started),
    }
    found = []
    for name, listener in listeners.items():
        listener.close()
        app = listener.server.config.app
        while not hasattr(app, "routes"):
            app = app.app
        for route in app.routes:
            found += [f"route {name} {verb} {route.path}" for verb in route.methods - {"HEAD"}]
    assert_as_pinned(found, "route")


def test_json_keys_and_metric_names(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    lease = rig.add_lease()
    product = rig.start_product()
    provider.order(gpu=1)
    crash(rig, lease)
    eventually(lambda: rig.lease_events(lease, "web"))

    documents = {"/findings": product.get("/findings").json()}
    for command in (("check",), ("plugins",), ("lease", str(lease.dseq))):
        documents[command[0]] = msgspec.json.decode(product.command(*command, "--json").stdout)
    night = Night()
    night.put(bidding=Bidding())
    night.put(bidding=Bidding(declined={"capacity": 1}))
    night.lose_card()
    night.wait(60)
    documents["report"] = night.period().as_dict()
    found = [f"json {key}" for name, each in documents.items() for key in json_keys(each, name)]
    metrics = re.findall(r"^# TYPE (\S+ \S+)", product.get("/metrics").text, re.M)
    assert_as_pinned([*found, *(f"metric {metric}" for metric in metrics)], "json", "metric")
