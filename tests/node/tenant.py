"""A lease on the real node, and what its tenant is told."""

from tests.node import real_node
from tests.node.build.images import BUSYBOX
from tests.node.journal import is_ours
from tests.node.waiting import until
from tests.rig import objects
from tests.rig.api import collection_path
from tests.rig.pod_states import is_running

SERVICE = "app"
STOPS = ("ContainerExited", "PodEnded")
IDLE = "trap 'exit 0' TERM; while :; do sleep 1000 & wait; done"


def once(script):
    """A script that does this in the pod's first container, and idles after a restart."""
    return f"if [ ! -e /pod/ran ]; then touch /pod/ran; {script}; fi; {IDLE}"


class Tenant:
    """Deploys one service, past the provider. `container` adds to or replaces its fields."""

    def __init__(
        self, api, journal, dseq, script=IDLE, *, memory="64Mi", requests=None, gpu=0, **container
    ):
        self._api, self._journal = api, journal
        self.lease = objects.Lease(dseq)
        workload = objects.lease_workload(
            self.lease,
            SERVICE,
            memory=memory,
            storage="10Mi",
            gpu=gpu,
            model=real_node.MODEL,
            # The guest has one CPU.
            requests={"cpu": "10m", **(requests or {})},
            image=BUSYBOX,
            prefer=real_node.NAME,
        )
        spec = workload["spec"]["template"]["spec"]
        spec["volumes"] = [{"name": "pod", "emptyDir": {}}]
        spec["containers"][0] |= {
            "command": ["/bin/sh", "-c", script],
            "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
            **container,
        }
        api.create(objects.lease_namespace(self.lease))
        api.create(workload)

    def close(self):
        self._api.delete(objects.lease_namespace(self.lease))

    def pods(self, phase=None):
        fields = f"status.phase={phase}" if phase else ""
        return self._api.list("pods", self.lease.namespace, fields=fields)

    def running_pod(self):
        pod = until(lambda: list(filter(is_running, self.pods("Running"))))[0]
        assert pod["spec"]["nodeName"] == real_node.NAME
        return pod

    def running_container(self):
        return self.running_pod()["status"]["containerStatuses"][0]["containerID"]

    def wait_for_another_container(self, earlier):
        until(lambda: self.running_container() != earlier)

    def logs(self):
        (pod,) = self.pods()
        path = collection_path("pods", self.lease.namespace)
        return self._api.request("GET", f"{path}/{pod['metadata']['name']}/log")

    def rejected_pods(self):
        """The names of all that the kubelet has ever refused to admit, deleted ones included."""
        return {
            pod["metadata"]["name"]
            for pod in self._own(self._journal.pods)
            if pod["status"].get("reason") == "UnexpectedAdmissionError"
        }

    def notes(self, *reasons):
        """All that akash-ext has told this tenant, oldest first, or that with one of `reasons`.

        Like `lease-events --service`, this finds only Events with the service's label.
        """
        return [
            event["note"]
            for event in self._own(self._journal.events)
            if is_ours(event)
            and event["metadata"].get("labels", {}).get(objects.SERVICE_LABEL) == SERVICE
            and (not reasons or event["reason"] in reasons)
        ]

    def notes_with(self, text, *reasons):
        return [note for note in self.notes(*reasons) if text in note]

    def first_stop(self):
        return until(lambda: self.notes(*STOPS))[0]

    def _own(self, changes):
        namespace = self.lease.namespace
        return [item for _, item in changes if item["metadata"].get("namespace") == namespace]
