"""Pod histories and kernel lines recorded on a real node, and a way to replay them.

The node ran kubelet 1.34.3, containerd 1.7.24, runc 1.1.15 and Linux 6.1 with cgroup v2.
Each line of a `.jsonl` file is one watch event: its time, whether the pod is gone, and the pod.
"""

import json
from datetime import UTC, datetime
from pathlib import Path

from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.testing import Replay, make_node
from akash_ext_gpu_health import GpuHealth
from akash_ext_pod_status import PodStatus

FOLDER = Path(__file__).with_name("node")


def watch_events(name):
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]


class Recording(Replay):
    def __init__(self, name, **options):
        self._events = watch_events(name)
        start = datetime.fromtimestamp(self._events[0]["t"], UTC)
        super().__init__({"pod-status": PodStatus, "gpu-health": GpuHealth}, start=start, **options)
        self.put(make_node("node1", ready_since=start))
        self.pod = None

    def play(self, until=lambda pod: False):
        """Go on to the end, or to just after the first pod for which `until` is true."""
        while self._events:
            event = self._events.pop(0)
            self.advance(max(0, event["t"] - self.now.timestamp()))
            self.pod = decode_pod(json.dumps(event["object"]).encode())
            (self.remove if event["gone"] else self.put)(self.pod)
            if until(self.pod):
                break
        return self

    @property
    def history(self):
        return self.lease(self.pod.namespace).history
