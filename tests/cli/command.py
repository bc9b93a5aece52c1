"""Running the installed command as a user does, for tests that need no cluster."""

import os
import subprocess

from tests.rig.product import EXECUTABLE


def akash_ext(*arguments, stdin="", env=None, **options):
    return subprocess.run(
        [EXECUTABLE, *arguments],
        input=stdin,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
