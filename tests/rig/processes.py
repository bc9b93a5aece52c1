"""Child processes that cannot outlive the test process, and ports for them to listen on."""

import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

# prctl(PR_SET_PDEATHSIG, SIGKILL) survives exec. preexec_fn could set it, but not with threads.
_DIE_WITH_PARENT = """
import ctypes, os, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 9)
os.execvp(sys.argv[1], sys.argv[1:])
"""

# The kernel sends that signal when the parent *thread* ends, so one lasting thread starts them all.
_spawner = ThreadPoolExecutor(1, thread_name_prefix="spawner")
_random = random.SystemRandom()


def spawn(arguments, **options):
    """subprocess.Popen, for a child that is killed when this process ends, however it ends."""
    command = [sys.executable, "-ISc", _DIE_WITH_PARENT, *map(str, arguments)]
    options.setdefault("stdin", subprocess.DEVNULL)
    return _spawner.submit(subprocess.Popen, command, **options).result()


def kill(process):
    process.kill()
    process.wait()


def free_port():
    """A free loopback port below the ephemeral range, where no outgoing connection can take it."""
    while True:
        port = _random.randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
