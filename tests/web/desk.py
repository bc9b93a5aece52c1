"""The real host and its listener without a cluster: a test hands it facts and turns its loop.

Kubernetes would refuse the hostile names that the page must survive.
"""

import threading

import requests
from prometheus_client.parser import text_string_to_metric_families

from akash_ext import hookimpl
from akash_ext.clock import system_time
from akash_ext.config_reader import config_from
from akash_ext.daemon import Daemon
from akash_ext.hooks.loader import load_plugins
from akash_ext.kube.election import Candidate
from akash_ext.web.admin import operator_listener
from tests.rig import eventually, free_port


class Script:
    """A plugin that reports what it is told to."""

    def __init__(self):
        self.findings = []

    @hookimpl
    def inventory_gate(self):
        return self.findings

    @hookimpl
    def announce(self):
        """Without a recipient of alerts the page is never green."""


class Desk:
    def __init__(self, **plugins):
        self.script = Script()
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        tables = {"http": {"operator_listen": address}, "hooks": {"timeout_seconds": 60}}
        config = config_from(tables, "the test")
        loaded = load_plugins(config, {"script": self.script, **plugins}, installed_too=False)
        self.daemon = Daemon(config, loaded, system_time, Candidate("run"), dry_run=True)
        self.world = self.daemon.world
        for name in self.world.sources:
            self.world.set_source(name, "ok")
        self.listener = operator_listener(self.daemon.backend)
        self.turning = threading.Lock()
        """Hold it to stall the loop."""

    def __enter__(self):
        self.listener.start()
        self.daemon.renew_loop()
        self.loop = self.daemon.loop
        self.turn()
        return self

    def __exit__(self, *_):
        self.listener.close()

    def turn(self):
        with self.turning:
            self.loop.turn()

    def report(self, *findings):
        with self.turning:
            self.script.findings = findings
            self.loop.hooks.mark_all_due()
        wanted = {(f.code, f.node, f.namespace, f.key, f.message) for f in findings}

        def reported():
            self.turn()
            found = self.loop.tracker.open_findings("inventory_gate")
            return {(f.code, f.node, f.namespace, f.key, f.message) for f in found} == wanted

        eventually(reported)

    def get(self, path):
        return get(self.url + path)


def get(url, **query):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, params=query, timeout=60)


def samples(host):
    families = text_string_to_metric_families(host.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(host, name, **labels):
    """The values of the series that have these labels."""
    return [
        sample.value
        for sample in samples(host)
        if sample.name == f"akash_ext_{name}" and labels.items() <= sample.labels.items()
    ]
