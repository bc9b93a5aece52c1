"""Whether Kubernetes still answers. A watch is as silent when it hangs as when nothing changes."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from akash_ext.errors import Unavailable
from akash_ext.kube.api import NAMESPACES
from akash_ext.threads import spawn

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

# Longer than a leader takes to renew its Lease, so that a leader need not ask at all.
ASK_AFTER_SECONDS = 4
_WAIT_SECONDS = 1
# Unlike `/version` it needs etcd, and unlike a `get` no further right.
_QUESTION = {"fieldSelector": "metadata.name=default"}


class Contact:
    """It costs nothing until someone wants to know, and no more for many callers than for one."""

    def __init__(self, kube: "Kube") -> None:
        self._kube = kube
        self._lock = threading.Lock()
        self._asking: threading.Thread | None = None
        self._asked_at = self._made_at = time.monotonic()

    def silence(self) -> float:
        """Seconds since its last answer. If that is long ago, it is asked and briefly awaited."""
        with self._lock:
            now = time.monotonic()
            busy = self._asking and self._asking.is_alive()
            if not busy and now - max(self._answered_at, self._asked_at) > ASK_AFTER_SECONDS:
                self._asking, self._asked_at = spawn("contact", self._ask), now
        if self._asking:
            self._asking.join(max(0, self._asked_at + _WAIT_SECONDS - now))
        return time.monotonic() - self._answered_at

    @property
    def _answered_at(self) -> float:
        return self._kube.answered_at or self._made_at

    def _ask(self) -> None:
        with suppress(Unavailable):
            self._kube.read(NAMESPACES.path(), _QUESTION)
