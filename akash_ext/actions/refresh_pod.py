"""The one pod that a refresh touches. It never runs, and its fixed name keeps it the only one."""

from collections.abc import Sequence
from typing import Any

from akash_ext.clock import Clock, micro_time
from akash_ext.config.schema import Config
from akash_ext.errors import Unavailable
from akash_ext.kube.api import PODS, tolerate
from akash_ext.kube.client import Kube
from akash_ext.labels import PREFIX, ROLE

POD_NAME = "akash-ext-refresh"
_NOBODY = 65534


class RefreshPod:
    def __init__(self, kube: Kube, config: Config, clock: Clock) -> None:
        self._kube = kube
        self._clock = clock
        self._namespace = config.state.namespace
        self._image = config.actions.refresh_image
        self._path = PODS.path(self._namespace, POD_NAME)

    def annotate(self, nodes: Sequence[str]) -> None:
        """Where it is missing, or is not on one of these nodes, it is made on the first."""
        pod = self._kube.find(self._path)
        if pod and pod["spec"].get("nodeName") in nodes:
            stamp = {PREFIX + "refreshed": micro_time(self._clock())}
            self._kube.patch(self._path, {"metadata": {"annotations": stamp}})
        else:
            self._replace(pod, nodes[0])

    def create_and_delete(self, nodes: Sequence[str]) -> None:
        self._delete(self._replace(self._kube.find(self._path), nodes[0]))

    def _replace(self, pod: Any, node: str) -> Any:
        if pod:
            self._delete(pod)
        return self._kube.create(PODS.path(self._namespace), self._manifest(node))

    def _delete(self, pod: Any) -> None:
        # The inventory operator rounds its CPU count whenever a pod with requests is deleted.
        if any(each.get("resources", {}).get("requests") for each in pod["spec"]["containers"]):
            raise Unavailable(
                f"a LimitRange or webhook gave the pod {self._namespace}/{POD_NAME} resource "
                "requests; exempt it, then delete the pod"
            )
        with tolerate(404, 409):
            self._kube.delete(self._path, uid=pod["metadata"]["uid"], at_once=True)

    def _manifest(self, node: str) -> dict[str, Any]:
        container = {
            "name": "idle",
            "image": self._image,
            "imagePullPolicy": "Never",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        spec = {
            "nodeName": node,
            # No node has this label, so the kubelet rejects the pod before it builds a sandbox.
            "nodeSelector": {PREFIX + "no-such-node": "true"},
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        return {"metadata": {"name": POD_NAME, "labels": {ROLE: "refresh"}}, "spec": spec}
