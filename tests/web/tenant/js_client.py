"""Akash's own JavaScript client, installed into the tests' cache on first use."""

import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

from tests.rig.programs import CACHE, ProgramUnavailableError, program

PACKAGES = ("@akashnetwork/chain-sdk@1.0.0-alpha.45", "@cosmjs/amino@0.39.0")
_FOLDER = CACHE / re.sub(r"[^\w.-]+", "-", "_".join(PACKAGES)).strip("-")
# Read at import: a test's HOME is empty, and npm needs the user's own registry settings.
_ENVIRONMENT = dict(os.environ)


def mint(*claims, mnemonic=""):
    """A wallet's address, by default a new one's, and one token for each set of claims."""
    install()
    script = Path(__file__).with_name("mint.mjs").read_text()
    command = [program("node"), "--input-type=module", "-", json.dumps(claims), mnemonic]
    done = subprocess.run(command, input=script, cwd=_FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    minted = json.loads(done.stdout)
    return minted["address"], minted["tokens"]


def install():
    npm = program("npm")
    _FOLDER.mkdir(exist_ok=True)
    with (_FOLDER / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (_FOLDER / ".complete").exists():
            return
        options = ["--prefix", _FOLDER, "--ignore-scripts", "--no-package-lock", "--no-audit"]
        path = {"PATH": f"{npm.parent}{os.pathsep}{_ENVIRONMENT['PATH']}"}
        done = subprocess.run(
            [npm, "install", *options, *PACKAGES],
            env=_ENVIRONMENT | path,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ProgramUnavailableError(f"cannot install {PACKAGES[0]}: {done.stderr[-500:]}")
        (_FOLDER / ".complete").touch()
