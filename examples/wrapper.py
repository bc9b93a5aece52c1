#!/usr/bin/env python3
"""Run akash-ext beside a provider process, passing on its signals and its exit status.

usage: wrapper.py COMMAND [ARGUMENT...]

The configuration is $AKASH_EXT_CONFIG, else ./config.toml.
"""

import logging
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

from akash_ext import ConfigError, Host, load_config

PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
CANNOT_RUN = 127


def start(command: list[str]) -> subprocess.Popen[bytes]:
    early: list[int] = []
    for number in PASSED_ON:
        signal.signal(number, lambda received, _frame: early.append(received))
    # In a session of its own it gets a terminal's Ctrl-C once, from us, and not twice.
    provider = subprocess.Popen(command, start_new_session=True)
    for number in PASSED_ON:
        signal.signal(number, lambda received, _frame: provider.send_signal(received))
    for received in early:
        provider.send_signal(received)
    return provider


def main(command: list[str]) -> int:
    logging.basicConfig(format="%(name)s %(levelname)s %(message)s")
    logging.getLogger("akash_ext").setLevel(logging.INFO)
    try:
        provider = start(command)
    except OSError as error:
        logging.error("cannot run %s: %s", command[0], error.strerror)
        return CANNOT_RUN
    with ExitStack() as running:
        try:
            running.enter_context(Host(load_config()))
        except ConfigError as error:
            # Leases depend on the provider, so a mistake of ours must not keep it down.
            logging.error("the provider runs without akash-ext: %s", error)
        # Python handles a signal only once this thread runs, so wait() could sleep through one.
        while (status := provider.poll()) is None:
            time.sleep(0.1)
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    sys.exit(main(sys.argv[1:]))
