"""`scripts/test-real` says what it lacks, before it starts anything."""

import os
import subprocess
import sys

from .sources import ROOT


def refusal(folder):
    command = [sys.executable, "-m", "tests.real.confinement", "pytest"]
    environment = os.environ | {"AKASH_EXT_REAL": str(folder)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    return done.stderr


def test_each_missing_file_is_named(tmp_path):
    assert "AKASH_EXT_REAL is not set" in refusal("")
    assert "provider-services:" in refusal(tmp_path / "nowhere")

    (release := tmp_path / "new").mkdir()
    (release / "provider-services").touch()
    said = refusal(tmp_path)
    assert (f"{release} lacks" in said, "crd.yaml:" in said, "akash:" in said) == (True,) * 3
    assert "provider-services:" not in said

    for name in ("akash", "crd.yaml"):
        (release / name).touch()
    assert "chmod +x" in refusal(tmp_path)
