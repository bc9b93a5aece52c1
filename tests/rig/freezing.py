"""A program of the control plane that hangs with its connections open."""

import contextlib
import signal


@contextlib.contextmanager
def frozen(control_plane, program="kube-apiserver"):
    process = control_plane._processes[program]
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
