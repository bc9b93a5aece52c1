"""The demo shows what the real plugins do. With them off, the same timelines stay broken."""

import re

import pytest

from tests.cli.command import akash_ext

PLUGINS = ("gpu-health", "inventory-gate", "reservation-release", "pod-status", "chain-watch")


def incidents(result):
    """Each as one line."""
    assert (result.returncode, result.stderr) == (0, "")
    return [" ".join(part.split()) for part in result.stdout.split("\n\n") if part[0].isdigit()]


@pytest.fixture
def demo(tmp_path):
    def demo(config):
        (tmp_path / "config.toml").write_text(config)
        return akash_ext("demo", "--config", tmp_path / "config.toml")

    return demo


def test_it_handles_each_incident_without_cluster_or_config(monkeypatch, tmp_path):
    monkeypatch.delenv("AKASH_EXT_CONFIG")
    result = akash_ext("demo", cwd=tmp_path)
    stories = (
        r"done notify the tenant: .*exit code 137 .* lease-events: 1\.",
        r"decided ghost-capacity: .* done refresh .* offers 8 GPUs, and 8 are free\.",
        r"registers .* decided gpu-count-stale: .* done restart (?!.* alert ).* offers 8 GPUs",
        r"count-impossible: .* -1 .* done restart (?!.* alert ).* offers 7 GPUs, and 7 are free\.",
        r"0:01 done cordon node1.* will reboot .* 5:01 done reboot node1.* 9:01 done remove the "
        r"cordon .* alert RESOLVED: gpu-fault on node1 is over\. Ended by a reboot\. All 8 GPUs .* "
        r"1\.1 GPU-hours unavailable, 1 lease affected.* Of 2 rejected pods, 0 are left\.",
        r"decided bid-engine-silent: .* alert CRITICAL: The provider does not react to orders .* "
        r"restarts the provider.* alert RESOLVED: .* GPU-hours unavailable",
    )
    for story, told in zip(stories, incidents(result), strict=True):
        assert re.search(story, told), told
    assert result.stdout.startswith("This is a replay")
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_with_the_plugins_off_nothing_is_decided_and_the_faults_stay(demo):
    told = incidents(demo("".join(f"[plugins.{name}]\nenabled = false\n" for name in PLUGINS)))
    assert not re.search(r"\d (decided|done) ", " ".join(told))
    assert [story.partition(" result ")[2] for story in told] == [
        "Events about it in the tenant's lease-events: 0.",
        "/status offers 0 GPUs, and 8 are free.",
        "/status offers 0 GPUs, and 8 are free.",
        "/status offers 18446744073709551615 GPUs, and 7 are free.",
        "node1 takes pods. Of 600 rejected pods, 600 are left.",
        "The provider missed 10 orders.",
    ]


def test_it_follows_the_plugins_settings(demo):
    told = incidents(demo("[plugins.inventory-gate]\nconfirm_seconds = 120\n"))
    assert "2:40 done restart" in told[2]


def test_without_the_repair_a_lost_gpu_calls_a_person(demo):
    lost_gpu = incidents(demo("[plugins.node-repair]\nenabled = false\n"))[4]
    assert "alert CRITICAL: A GPU has failed (gpu-fault on node1). Done: Cordoned node1" in lost_gpu
    assert lost_gpu.endswith("node1 is cordoned. Of 2 rejected pods, 0 are left.")


def test_a_wrong_setting_names_the_file(demo):
    result = demo("[plugins.inventory-gate]\nconfirm_second = 120\n")
    assert result.returncode == 2
    assert re.search(r"config\.toml: .*'confirm_seconds'", result.stderr)
