"""What akash-ext gains and costs the real provider. It needs `AKASH_EXT_REAL`, as test-real does.

`real_runs.py` has each run's method. Every run has its own namespaces, cluster and chain. Those
that measure time go one after the other; those that measure growth go side by side, on the newest
release. `AKASH_EXT_BASELINE` may name the `akash-ext` program of another version, to compare.
"""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Figure, percentile
from tests.real.confinement import confined
from tests.real.releases import releases
from tests.rig.product import EXECUTABLE


def run(quick: bool) -> list[Figure]:
    figures = []
    for release in releases():
        figures += _release(release.version, quick) + _leaks(release.version, quick)
    return figures + _growth(releases()[-1].version, 60 if quick else 1800)


def _release(version, quick):
    name = f"v{version}, release"
    seconds = _measure("release", version, drops=3 if quick else 40, follow_log=True)
    unlogged = _measure("release", version, drops=1 if quick else 6, follow_log=False)
    back = _measure("no_release", version, seconds=5 if quick else 60)
    return [
        Figure(f"{name}: median", percentile(seconds, 0.5), "s"),
        Figure(f"{name}: p95", percentile(seconds, 0.95), "s", at_most=0.3),
        Figure(f"{name} without the log: longest", max(unlogged), "s", at_most=31),
        Figure(f"{name} without akash-ext: came back", back, "of 1"),
    ]


def _leaks(version, quick):
    leaks = _measure("leaks", version, reads=500 if quick else 10_000)
    return [Figure(f"v{version}, kept of {name}", size, "bytes") for name, size in leaks.items()]


def _growth(version, seconds):
    programs = {"without akash-ext": None, "with akash-ext": str(EXECUTABLE)}
    if baseline := os.environ.get("AKASH_EXT_BASELINE"):
        programs["with the baseline"] = baseline
    cases = [(load, name) for load in ("at rest", "under spam") for name in programs]

    def measure(case):
        options = {
            "seconds": seconds,
            "spam": case[0] == "under spam",
            "program": programs[case[1]],
        }
        return _measure("growth", version, **options)

    with ThreadPoolExecutor(len(cases)) as pool:
        results = dict(zip(cases, pool.map(measure, cases), strict=True))
    figures = [
        Figure(f"v{version} {load}, {name}: {what}", value, unit)
        for (load, name), result in results.items()
        for what, (value, unit) in result.items()
    ]
    for what in ("heap", "resident"):
        ours, theirs = (results["at rest", f"{w} akash-ext"][what][0] for w in ("with", "without"))
        figures.append(Figure(f"added at rest: {what}", ours - theirs, "MB a day", at_most=10))
    return figures


def _measure(name, version, **options):
    command = confined("benchmarks.real_runs", name, version, json.dumps(options))
    return json.loads(subprocess.check_output(command))
