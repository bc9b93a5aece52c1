"""One stand-in kubelet for all nodes. It runs nothing, and writes the statuses a real one would.

    kubelet.add_node("node1", gpus=8)                   # plugin=False: GPUs not advertised yet
    kubelet.exit_container(pod, 137, "OOMKilled")       # restart=False: CrashLoopBackOff
    kubelet.evict(pod); kubelet.fail_liveness_probe(pod)
    kubelet.lose_card("node1")                          # rejects GPU pods until a reboot
    kubelet.stop_plugin("node1"); kubelet.register_plugin("node1", unhealthy=1)
    kubelet.mark_all_unhealthy("node1"); kubelet.restart("node1")
    kubelet.reboot("node1")                             # or shut_down(), and later boot()
    kubelet.stuck_images["tenant.invalid/app:2"] = "ImagePullBackOff"   # or RunContainerError
    kubelet.codes_on_sigterm["tenant.invalid/app:2"] = 143              # 0 by default

`tests/records/test_kubelet.py` compares it with recordings of a real kubelet.
A pod whose status a test has written itself is left alone.
"""

import contextlib
import dataclasses
import uuid

from . import objects, pod_states
from .api import ApiError
from .container_logs import ContainerLogs
from .quantities import timestamp

DISK_EVICTION = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "


@dataclasses.dataclass
class Machine:
    """A node's hardware, which Kubernetes does not know about."""

    gpus: int
    model: str
    vendor: str
    boot_id: str = dataclasses.field(default_factory=lambda: str(uuid.uuid4()))
    is_up: bool = True
    rejects_gpu_pods_with: str | None = None
    rejections_until_count_drops: int = 0


class Kubelet:
    def __init__(self, api, key_pair):
        self.api = api
        self.machines = {}
        self.stuck_images = {}
        self.codes_on_sigterm = {}
        # An iterator. Without one pods get no address, since none could be reached.
        self.pod_addresses = None
        self.logs = ContainerLogs(key_pair)
        self._watch = api.watch("pods", self._on_pod)

    def close(self):
        self._watch.stop()
        self.logs.close()

    def add_node(
        self, name, *, gpus=0, model="a100", vendor="nvidia", plugin=True, labels=None, **size
    ):
        """A Ready node, labelled as by the operator. `size` is cpu=32, memory=, storage=.

        `labels` adds to the labels; a value of None removes one.
        """
        machine = self.machines[name] = Machine(gpus, model, vendor)
        labels = (
            {"akash.network": "true"} | objects.gpu_labels(gpus, model, vendor) | (labels or {})
        )
        node = objects.node(name, labels={k: v for k, v in labels.items() if v is not None}, **size)
        status = node["status"]
        status["conditions"] = [_ready_condition(True)]
        status["nodeInfo"] = {"bootID": machine.boot_id, "kubeletVersion": "v1.34.3"}
        status["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self.logs.port}}
        if gpus and plugin:
            for figure in ("capacity", "allocatable"):
                status[figure][f"{vendor}.com/gpu"] = str(gpus)
        return self.api.create(node)

    def register_plugin(self, node, *, unhealthy=0, advertised=None):
        """`advertised` differs from the number of cards under time-slicing or MIG."""
        count = self.machines[node].gpus if advertised is None else advertised
        self._advertise(node, capacity=count, allocatable=count - unhealthy)

    def stop_plugin(self, node, *, long_ago=False):
        """Allocatable drops to 0 at once. Capacity follows after five minutes: `long_ago`."""
        self._advertise(node, allocatable=0, **({"capacity": 0} if long_ago else {}))

    def lose_card(self, node, cause=pod_states.GPU_LOST):
        """The node stays Ready and keeps its count, but rejects every new GPU pod."""
        self.machines[node].rejects_gpu_pods_with = cause

    def mark_all_unhealthy(self, node):
        """The kubelet knows at once. The node's count lags, for as long as two rejections take."""
        self.machines[node].rejections_until_count_drops = 2

    def restart(self, node):
        """Restart the kubelet alone. Pods survive, and GPUs count as 0 until `register_plugin`."""
        self.stop_plugin(node, long_ago=True)

    def restore_card(self, node):
        self.machines[node].rejects_gpu_pods_with = None

    def shut_down(self, node):
        self.machines[node].is_up = False
        self._set_ready(node, False)

    def boot(self, node, *, plugin=True):
        """Come up with a new boot id, which is returned, and admit the node's pods again."""
        machine = self.machines[node]
        machine.boot_id, machine.rejects_gpu_pods_with = str(uuid.uuid4()), None
        if machine.gpus:
            self.stop_plugin(node, long_ago=True)
        self._set_ready(node, True, nodeInfo={"bootID": machine.boot_id})
        pods = self.api.list("pods", fields=f"spec.nodeName={node}")
        machine.is_up = True
        for pod in filter(pod_states.is_running, pods):
            with _unless_pod_changed():
                self._readmit(pod, machine)
        for pod in self.api.list("pods", fields=f"spec.nodeName={node}"):
            self._on_pod(None, pod)
        if machine.gpus and plugin:
            self.register_plugin(node)
        return machine.boot_id

    def reboot(self, node, *, not_ready=False, plugin=True):
        """A quick reboot never shows as NotReady; pass `not_ready` for one that does."""
        if not_ready:
            self.shut_down(node)
        return self.boot(node, plugin=plugin)

    def exit_container(
        self, pod, code, reason="Error", *, restart=True, message=None, ran_for=None
    ):
        """Report the exit, then either the restart or the back-off. Returns the pod as it is now.

        A pod in back-off is restarted first. `ran_for` backdates the start by that many seconds.
        """
        pod = self.api.reread(pod)
        if "waiting" in pod["status"]["containerStatuses"][0]["state"]:
            pod = self.restart_container(pod)
        pod = self.api.patch_status(pod, pod_states.exited(pod, code, reason, message, ran_for))
        self.logs.end_streams(pod["metadata"]["name"])
        following = pod_states.restarted if restart else pod_states.backing_off
        return self.api.patch_status(pod, following(pod))

    def restart_container(self, pod):
        return self.api.patch_status(pod, pod_states.restarted(self.api.reread(pod)))

    def evict(self, pod, message=DISK_EVICTION):
        """The kubelet removes the container first, and then cannot find out how it ended."""
        pod = self.api.reread(pod)
        pod = self.api.patch_status(pod, pod_states.evicted(pod, message))
        with _unless_pod_changed():
            pod = self.api.patch_status(pod, pod_states.not_located(pod))
        return pod

    def fail_liveness_probe(self, pod, ran_for=20):
        """No status shows the container as terminated, and only an Event names the probe."""
        pod = self.api.reread(pod)
        name = pod["spec"]["containers"][0]["name"]
        self.report(pod, "Killing", f"Container {name} failed liveness probe, will be restarted")
        killed = pod | {"status": pod_states.exited(pod, 137, "Error", ran_for=ran_for)}
        return self.api.patch_status(pod, pod_states.restarted(killed))

    def retry_pull(self, pod):
        pod = self.api.reread(pod)
        reason = pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
        following = "ImagePullBackOff" if reason == "ErrImagePull" else "ErrImagePull"
        return self.api.patch_status(pod, pod_states.waiting_to_start(pod, following))

    def report(self, pod, reason, message):
        """Write an Event about the pod, through the core API as a kubelet does."""
        about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = objects.manifest("Event", f"{about['name']}.{uuid.uuid4()}", about["namespace"])
        event |= {"involvedObject": about | {"kind": "Pod"}, "reason": reason, "message": message}
        event |= {"firstTimestamp": timestamp(), "lastTimestamp": timestamp()}
        self.api.request("POST", f"/api/v1/namespaces/{about['namespace']}/events", event)

    def _on_pod(self, _, pod):
        machine = pod and self.machines.get(pod["spec"].get("nodeName"))
        if not machine or not machine.is_up:
            return
        with _unless_pod_changed():
            if "deletionTimestamp" in pod["metadata"]:
                self._finish_deletion(pod)
            elif pod["status"]["phase"] == "Pending" and "containerStatuses" not in pod["status"]:
                self._admit(pod, machine)

    def _admit(self, pod, machine):
        if not self._suits_node(pod):
            self.api.patch_status(pod, pod_states.on_the_wrong_node(), if_unchanged=True)
        elif machine.rejects_gpu_pods_with and _wants_gpu(pod, machine):
            rejection = pod_states.rejected(machine.rejects_gpu_pods_with)
            self.api.patch_status(pod, rejection, if_unchanged=True)
        elif machine.rejections_until_count_drops and _wants_gpu(pod, machine):
            self._reject_as_unhealthy(pod, machine)
        else:
            self._start(pod)

    def _reject_as_unhealthy(self, pod, machine):
        if machine.rejections_until_count_drops == 1:
            self.stop_plugin(pod["spec"]["nodeName"])
        rejection = pod_states.rejected(pod_states.NO_HEALTHY_DEVICES)
        self.api.patch_status(pod, rejection, if_unchanged=True)
        machine.rejections_until_count_drops -= 1

    def _start(self, pod):
        creating = pod_states.waiting_to_start(pod, "ContainerCreating")
        pod = self.api.patch_status(pod, creating, if_unchanged=True)
        reason = self.stuck_images.get(_image(pod))
        if reason == "RunContainerError":
            self.api.patch_status(pod, pod_states.failed_to_run(pod))
        elif reason:
            self.api.patch_status(pod, pod_states.waiting_to_start(pod, reason))
        else:
            address = {"podIP": str(next(self.pod_addresses))} if self.pod_addresses else {}
            self.api.patch_status(pod, pod_states.started(pod) | address)

    def _readmit(self, pod, machine):
        """After a boot no device plugin has registered yet, so every GPU pod is rejected."""
        pod = self.api.patch_status(pod, pod_states.exited(pod, 255, "Unknown"))
        self.logs.end_streams(pod["metadata"]["name"])
        if _wants_gpu(pod, machine):
            self.api.patch_status(pod, pod_states.rejected(pod_states.NO_HEALTHY_DEVICES))
        elif not self._suits_node(pod):
            self.api.patch_status(pod, pod_states.on_the_wrong_node())
        else:
            self.api.patch_status(pod, pod_states.restarted(pod))

    def _suits_node(self, pod):
        selector, terms = pod["spec"].get("nodeSelector", {}), _required_terms(pod)
        if not selector and not terms:
            return True
        labels = self.api.get("nodes", pod["spec"]["nodeName"])["metadata"]["labels"]
        meets_a_term = any(_has_labels_of(term, labels) for term in terms)
        return selector.items() <= labels.items() and (meets_a_term or not terms)

    def _finish_deletion(self, pod):
        if pod["status"]["phase"] == "Running":
            code = self.codes_on_sigterm.get(_image(pod), 0)
            ended = pod_states.ended(pod, code, "Error" if code else "Completed")
            self.api.patch_status(pod, ended, if_unchanged=True)
        elif pod["metadata"]["deletionGracePeriodSeconds"]:
            self.api.delete(
                pod, gracePeriodSeconds=0, preconditions={"uid": pod["metadata"]["uid"]}
            )

    def _advertise(self, node, **figures):
        resource = f"{self.machines[node].vendor}.com/gpu"
        status = {figure: {resource: str(count)} for figure, count in figures.items()}
        self.api.patch_status(objects.manifest("Node", node), status)

    def _set_ready(self, name, ready, **status):
        node = self.api.get("nodes", name)
        others = [each for each in node["status"]["conditions"] if each["type"] != "Ready"]
        self.api.patch_status(node, {"conditions": [*others, _ready_condition(ready)], **status})
        # The scheduler reads this taint, which is the absent node lifecycle controller's to set.
        taint = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
        while True:
            node = self.api.get("nodes", name)
            taints = [each for each in node["spec"].get("taints", []) if each != taint]
            changes = {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"taints": taints if ready else [*taints, taint]},
            }
            try:
                return self.api.patch(node, changes)
            except ApiError as error:
                if error.status != 409:
                    raise


@contextlib.contextmanager
def _unless_pod_changed():
    """A pod that has changed or gone since it was read has another watch event on its way."""
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):
            raise


def _image(pod):
    return pod["spec"]["containers"][0]["image"]


def _wants_gpu(pod, machine):
    limits = (each["resources"].get("limits", {}) for each in pod["spec"]["containers"])
    return any(f"{machine.vendor}.com/gpu" in each for each in limits)


def _required_terms(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return required.get("nodeSelectorTerms", [])


def _has_labels_of(term, labels):
    """Values are not compared: the scheduler did that, and labels only go missing."""
    needed = (
        e for e in term.get("matchExpressions", []) if e["operator"] in ("In", "Gt", "Exists")
    )
    return all(each["key"] in labels for each in needed)


def _ready_condition(ready):
    return {
        "type": "Ready",
        "status": "True" if ready else "Unknown",
        "reason": "KubeletReady" if ready else "NodeStatusUnknown",
        "lastHeartbeatTime": timestamp(),
        "lastTransitionTime": timestamp(),
    }
