"""python -m tests.fuzz TARGET [FOLDER]... [-OPTION=VALUE]..., with libFuzzer's options.

A folder holds more inputs to start from. An input that crashes or hangs is saved in the present
folder, and belongs in a test once it is fixed.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["akash_ext"]):
    from akash_ext import InputError
    from tests.fuzz.targets import SEEDS, TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")


def run(data):
    with suppress(InputError):
        TARGETS[sys.argv[1]](data)


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    options = ["-max_total_time=60", "-timeout=10", "-max_len=4096", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], corpus, *options], run)
    atheris.Fuzz()
