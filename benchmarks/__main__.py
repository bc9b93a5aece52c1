"""Run every benchmark, or the named ones, and print each figure beside its target."""

import argparse
import importlib
import os
import platform
import sys

BENCHMARKS = (
    "scale",
    "exit_to_event",
    "tenant_endpoint",
    "release",
    "spam",
    "bid",
    "cordon",
    "dead_pods",
    "fleet_fault",
    "writes",
    "agent_idle",
    "kernel_log",
    "provider_log",
    "page",
    "paste",
)
# It needs upstream's programs, so it runs only when it is named.
NAMES = (*BENCHMARKS, "real_provider")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that they run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    missed = 0
    for name in options.names or BENCHMARKS:
        print(f"\n## {name}\n\n| Figure | Measured | Target |\n|---|---|---|", flush=True)
        for figure in importlib.import_module(f"benchmarks.{name}").run(options.quick):
            digits = ",.0f" if abs(figure.value) >= 100 else ".3g"
            verdict = ": **missed**" if figure.missed else ""
            measured = f"{figure.value:{digits}} {figure.unit}".strip()
            print(f"| {figure.name} | {measured} | {figure.target}{verdict} |", flush=True)
            missed += figure.missed
    return 1 if missed and not options.quick else 0


sys.exit(main())
