"""`akash-ext plugins`."""

import json

from tests.cli.command import akash_ext

STRANGER = """
from dataclasses import dataclass, field
from akash_ext import hookimpl

@dataclass
class Stranger:
    api_token: str = ""
    targets: dict[str, str] = field(default_factory=dict)
    retries: int = 2

    @hookimpl
    def notify(self, change): ...
"""
CONFIG = """
[plugins.notify]
urls = ["json://user:hunter2@127.0.0.1/hook"]
[plugins.pod-status]
enabled = false
[plugins.inventory-gate]
confirm_seconds = 7
[plugins.stranger]
enabled = true
api_token = "hunter2"
targets = {chat = "https://example.com/hunter2", room = "ops"}
[plugins.broken]
enabled = true
"""


def test_the_built_in_plugins_are_on_by_default():
    result = akash_ext("plugins", "--json")
    rows = json.loads(result.stdout)["plugins"]
    assert (result.returncode, result.stderr, len(rows)) == (0, "", 10)
    assert {(row["state"], row["built_in"]) for row in rows} == {("enabled", True)}


def test_state_hooks_and_settings_are_shown_without_secrets(tmp_path):
    (tmp_path / "stranger.py").write_text(STRANGER)
    (tmp_path / "config.toml").write_text(CONFIG)
    (about := tmp_path / "stranger-2.5.dist-info").mkdir()
    (about / "METADATA").write_text("Name: stranger\nVersion: 2.5\n")
    points = "[akash_ext]\nstranger = stranger:Stranger\nbroken = no_such_module\n"
    (about / "entry_points.txt").write_text(points)
    env = {"PYTHONPATH": str(tmp_path), "AKASH_EXT_CONFIG": str(tmp_path / "config.toml")}

    text, as_json = akash_ext("plugins", env=env), akash_ext("plugins", "--json", env=env)

    assert (text.returncode, as_json.returncode) == (1, 1)
    assert "hunter2" not in text.stdout + text.stderr + as_json.stdout
    shown = " ".join(text.stdout.split())
    assert "broken 2.5: failed Error: ModuleNotFoundError" in shown
    assert "(built in): disabled Set enabled = true under [plugins.pod-status]" in shown
    assert "Hooks: inventory_gate Settings: confirm_seconds = 7" in shown
    assert json.loads(as_json.stdout)["plugins"][-1]["settings"] == {
        "api_token": "(hidden)",
        "targets": {"chat": "(hidden)", "room": "ops"},
        "retries": 2,
    }
