"""The alert rules in a real Prometheus that scrapes the running product."""

import subprocess
from pathlib import Path

import pytest
import yaml

from tests.agent.machine import add_device, xid
from tests.rig import eventually, free_port, program, spawn
from tests.rig.processes import kill
from tests.web.desk import get

RULES = Path(__file__).parents[2] / "deploy/alerts.yaml"
CARD = "0000:3b:00"


class Prometheus:
    """Loads the rules as shipped, and a copy without their waits, which is the one to fire."""

    def __init__(self, folder):
        self._folder, self._process = folder, None
        self.url = f"http://127.0.0.1:{free_port()}"

    def scrape(self, url):
        hasty = yaml.safe_load(RULES.read_text())
        for rule in hasty["groups"][0]["rules"]:
            rule.pop("for", None)
            rule["labels"]["hasty"] = "yes"
        (self._folder / "hasty.yaml").write_text(yaml.dump(hasty))
        target = {"targets": [url.removeprefix("http://")]}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "250ms"},
            "rule_files": [str(RULES), "hasty.yaml"],
            "scrape_configs": [{"job_name": "akash-ext", "static_configs": [target]}],
        }
        (self._folder / "prometheus.yml").write_text(yaml.dump(config))
        listen = f"--web.listen-address={self.url.removeprefix('http://')}"
        command = [program("prometheus"), listen, "--log.level=error"]
        self._process = spawn(command, cwd=self._folder, env={}, stderr=subprocess.STDOUT)

    def query(self, expression):
        reply = get(f"{self.url}/api/v1/query", query=expression)
        return reply.json()["data"]["result"]

    def firing(self):
        alerts = get(f"{self.url}/api/v1/alerts").json()["data"]["alerts"]
        return {
            alert["labels"]["alertname"].removeprefix("AkashExt"): alert["annotations"]["summary"]
            for alert in alerts
            if alert["state"] == "firing" and "hasty" in alert["labels"]
        }

    def close(self):
        if self._process:
            kill(self._process)


@pytest.fixture
def prometheus(tmp_path):
    prometheus = Prometheus(tmp_path)
    yield prometheus
    prometheus.close()


def test_a_healthy_cluster_fires_nothing_and_each_trouble_its_alert(rig, prometheus):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    provider, proxy = rig.start_provider(), rig.start_proxy()
    config = {
        "actions": {"allow": ["cordon", "refresh-inventory"]},
        "state": {"lease_seconds": 6},
        "plugins": {
            "gpu-health": {"replace_after_faults": 1},
            "inventory-gate": {"confirm_seconds": 1},
        },
    }
    product = rig.start_product(config, kubeconfig=proxy.kubeconfig())
    prometheus.scrape(product.url)
    agent = rig.start_agent("node2")
    add_device(agent.sysfs, CARD)
    eventually(lambda: prometheus.query('akash_ext_node_offered{resource="gpu"} == 8'))
    eventually(prometheus.firing, equals={})

    agent.write_kernel_log(xid(79, CARD, "GPU has fallen off the bus."))
    assert "node2" in eventually(lambda: prometheus.firing()["NodeHeld"])
    assert "on node2 is critical" in eventually(lambda: prometheus.firing()["CriticalFinding"])
    assert "on node2 needs a person" in eventually(lambda: prometheus.firing()["NeedsPerson"])

    proxy.refuse(403, "POST", "/pods")
    provider.order(gpu=8).close()
    assert "refresh-inventory" in eventually(lambda: prometheus.firing()["ActionFailing"])

    provider.operator.lose_info("node1")
    assert product.command("pause").returncode == 0
    eventually(lambda: {"LeftPaused", "LastingWarning"} <= prometheus.firing().keys())

    proxy.refuse(500, "PUT", "/leases/")
    eventually(lambda: "NoLeader" in prometheus.firing())

    product.kill()
    eventually(lambda: "Down" in prometheus.firing())


def test_a_stuck_loop_fires_its_alert(desk, prometheus):
    desk.loop.last_turn -= 1000
    prometheus.scrape(desk.url)

    eventually(lambda: list(prometheus.firing()), equals=["LoopStuck"])


def test_every_rule_is_fired_above_and_documented():
    manual = (RULES.parents[1] / "docs/monitoring.md").read_text()
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        assert f'"{rule["alert"].removeprefix("AkashExt")}"' in Path(__file__).read_text()
        assert f"`{rule['alert']}`" in manual
