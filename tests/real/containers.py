"""Runs a real program for as long as its pod runs, and makes its output the pod's log."""

import subprocess
import threading
import time

from tests.rig import objects, spawn
from tests.rig.pod_states import is_running
from tests.rig.processes import kill


class Container:
    def __init__(self, kubelet, labels, command, environment):
        self.process = None
        self.starts = 0
        self.log = []
        self._logs, self._labels = kubelet.logs, labels
        self._command, self._environment = command, environment
        self._id = self._pod_uid = None
        self._watch = kubelet.api.watch("pods", self._on_pod, objects.SERVICES_NAMESPACE)

    @property
    def lines(self):
        return [line for _, line in self.log]

    def close(self):
        self._watch.stop()
        if self.process:
            kill(self.process)

    def _on_pod(self, old, pod):
        metadata = (pod or old)["metadata"]
        if not metadata.get("labels", {}).items() >= self._labels.items():
            return
        if pod and is_running(pod):
            if (id := pod["status"]["containerStatuses"][0]["containerID"]) != self._id:
                self._stop()
                self._id, self._pod_uid = id, metadata["uid"]
                self._start(metadata["name"])
        elif metadata["uid"] == self._pod_uid:
            self._stop()

    def _start(self, pod_name):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        environment = self._environment | {"AP_POD_NAME": pod_name}
        self.process = spawn(self._command, env=environment, **pipes)
        self.starts += 1
        threading.Thread(target=self._copy, args=[self.process, pod_name], daemon=True).start()

    def _copy(self, process, pod_name):
        with process.stdout:
            for line in process.stdout:
                self.log.append((time.monotonic(), line := line.rstrip("\n")))
                self._logs.write(objects.SERVICES_NAMESPACE, pod_name, line)

    def _stop(self):
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                kill(self.process)
        self.process = self._id = self._pod_uid = None
