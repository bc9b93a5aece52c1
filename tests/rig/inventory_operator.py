"""A stand-in for `operator-inventory`, with its faults. It lives while its pod is running.

operator = provider.operator
operator.restarts                    # how often its pod has been replaced
operator.pushes                      # how many snapshots it has sent to the provider
operator.lose_info("node1")          # GPUs counted, but no models and no labels, until restart
operator.miss_node("node1")          # left out until restart
operator.forget_model("a100")        # the registry lacks it, and no restart helps
operator.unknown_models.add("a100")  # the same, but only from the next restart on
operator.exclude("node1")            # as `exclude.nodes` in its config
operator.set_storage("beta3", "900Gi", allocated="100Gi")
operator.list_again("node1")         # as when its watch of the node's pods ends
operator.add_machine("node9", ...)   # the cards of a node that the stand-in kubelet does not run
operator.settle()                    # wait until it has seen every change so far
"""

import collections
import copy
import math
import re
import threading

from . import objects
from .api import NotFoundError
from .endpoint import Endpoint
from .inventory import NodeCount, Snapshot, figures
from .pod_states import is_running
from .quantities import amount
from .waiting import eventually


class InventoryOperator:
    def __init__(self, api, machines, behaviour, on_push):
        self.behaviour = behaviour
        self.restarts = self.pushes = 0
        self.unknown_models = set()
        # From its pod running to its first snapshot; the provider sees an empty cluster meanwhile.
        self.start_seconds = 0.3
        self.snapshot = None
        self._api, self._on_push = api, on_push
        self._machines = collections.ChainMap({}, machines)
        self._lock = threading.RLock()
        self._nodes, self._counts, self._storage = {}, {}, {}
        self._allocated = collections.defaultdict(collections.Counter)
        self._pods, self._counted = {}, set()
        self._written_labels = {}
        self._excluded, self._missed = [], set()
        self._container = self._pod_uid = self._starting = None
        self.endpoint = Endpoint("/v1/inventory", self.document)
        self.url = self.endpoint.url
        self._watches = [api.watch("nodes", self._on_node), api.watch("pods", self._on_pod)]

    def close(self):
        for watch in self._watches:
            watch.stop()
        with self._lock:
            self._stop()
        self.endpoint.close()

    def settle(self):
        eventually(lambda: self.snapshot and all(watch.caught_up() for watch in self._watches))

    def add_machine(self, node, machine):
        self._machines[node] = machine

    def lose_info(self, node):
        with self._lock:
            self._counts[node].cards = []
            self._publish()

    def miss_node(self, node):
        with self._lock:
            self._missed.add(node)
            self._publish()

    def forget_model(self, model):
        with self._lock:
            self.unknown_models.add(model)
            for count in self._counts.values():
                count.cards = [card for card in count.cards if card[1] != model]
            self._publish()

    def exclude(self, *patterns):
        with self._lock:
            self._excluded = patterns
            self._publish()

    def set_storage(self, name, allocatable, allocated=0):
        with self._lock:
            self._storage[name] = {
                "allocatable": amount(allocatable),
                "allocated": amount(allocated),
            }
            self._publish()

    def list_again(self, node):
        with self._lock:
            self._list_pods(node)
            self._publish()

    def push(self):
        """Send a snapshot now, as background churn does on a real cluster."""
        with self._lock:
            nodes = {
                name: self._counts[name] for name in sorted(self._counts) if self._offers(name)
            }
            self.snapshot = copy.deepcopy(Snapshot(nodes, self._storage))
            self.pushes += 1
            self._on_push(self.snapshot)

    def document(self, with_nodes=True):
        if snapshot := self.snapshot:
            shown = snapshot if with_nodes else Snapshot()
            return shown.for_operator(self.behaviour.reports_capacity)
        return None

    def _on_node(self, old, node):
        name = (node or old)["metadata"]["name"]
        with self._lock:
            if node:
                self._nodes[name] = node
            else:
                for known in (self._nodes, self._counts, self._written_labels):
                    known.pop(name, None)
            if self.snapshot is None:
                return
            changed = node and (not old or _allocatable(old) != _allocatable(node))
            recounted = changed and self._count(name)
            if recounted or self._offers(name) != (name in self.snapshot.nodes):
                self._publish()

    def _on_pod(self, old, pod):
        with self._lock:
            if (pod or old)["metadata"].get(
                "labels", {}
            ).items() >= objects.OPERATOR_LABELS.items():
                self._follow_own_pod(old, pod)
            before, after = _node_of(old), _node_of(pod)
            if after:
                self._pods[pod["metadata"]["uid"]] = pod
                self._add(pod)
            elif before:
                self._subtract(self._pods.pop(old["metadata"]["uid"]))
            # The real operator watches each node's pods, so being bound is what creates a pod.
            if before and after:
                pushes = self.behaviour.pushes_on_pod_change
            else:
                pushes = self.behaviour.pushes_on_pod_create_and_delete
            if pushes and self.snapshot and (after or before) in self.snapshot.nodes:
                self.push()

    def _add(self, pod):
        uid = pod["metadata"]["uid"]
        counts = _is_scheduled(pod) or not self.behaviour.counts_only_scheduled_pods
        if counts and uid not in self._counted:
            self._counted.add(uid)
            for requests in _requests(pod):
                self._allocated[_node_of(pod)].update(requests)

    def _subtract(self, pod):
        if pod["metadata"]["uid"] not in self._counted:
            return
        self._counted.remove(pod["metadata"]["uid"])
        allocated = self._allocated[_node_of(pod)]
        for requests in _requests(pod):
            if not self.behaviour.rounds_deleted_pods:
                allocated.subtract(requests)
                continue
            for resource in filter(requests.get, requests):
                unit = 1000 if resource == "cpu" else 1
                had, taken = (math.ceil(each[resource] / unit) for each in (allocated, requests))
                allocated[resource] = max(0, had - taken) * unit

    def _list_pods(self, node):
        self._allocated[node].clear()
        for uid, pod in self._pods.items():
            if _node_of(pod) == node:
                self._counted.discard(uid)
                self._add(pod)

    def _follow_own_pod(self, old, pod):
        uid = (pod or old)["metadata"]["uid"]
        if pod and is_running(pod):
            container = pod["status"]["containerStatuses"][0]["containerID"]
            if container != self._container:
                self._stop()
                self.restarts += self._pod_uid not in (None, uid)
                self._container, self._pod_uid = container, uid
                self._starting = threading.Timer(self.start_seconds, self._start, [container])
                self._starting.daemon = True
                self._starting.start()
        elif uid == self._pod_uid:
            self._stop()

    def _start(self, container):
        with self._lock:
            if container == self._container:
                self._counts, self._written_labels, self._missed = {}, {}, set()
                for name in self._nodes:
                    self._count(name)
                self._publish()

    def _stop(self):
        if self._starting:
            self._starting.cancel()
        self._container = self.snapshot = None
        self._on_push(Snapshot())

    def _count(self, name):
        """Discover the node, or count it again. Says whether it did."""
        status = self._nodes[name]["status"]
        capacity, allocatable = figures(status["capacity"]), figures(status["allocatable"])
        count = self._counts.get(name)
        if count is None:
            machine = self._machines.get(name)
            known = machine and machine.model not in self.unknown_models
            cards = [(machine.vendor, machine.model)] * machine.gpus if known else []
            self._counts[name] = NodeCount(capacity, allocatable, cards, self._allocated[name])
        elif self.behaviour.follows_allocatable:
            count.capacity, count.allocatable = capacity, allocatable
        else:
            return False
        self._list_pods(name)
        return True

    def _offers(self, name):
        node = self._nodes.get(name)
        if not node or name in self._missed or node["spec"].get("unschedulable"):
            return False
        conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
        excluded = any(re.search(pattern, name) for pattern in self._excluded)
        return conditions.get("Ready") == "True" and not excluded

    def _publish(self):
        for name in self._counts.keys() - self._missed:
            self._label(name)
        self.push()

    def _label(self, name):
        wanted = {}
        if self._offers(name):
            wanted["akash.network"] = "true"
            wanted |= {f"akash.network/capabilities.storage.class.{c}": "1" for c in self._storage}
            for (vendor, model), count in collections.Counter(self._counts[name].cards).items():
                wanted |= objects.gpu_labels(count, model, vendor)
        # Like the real one, it compares with what it last wrote, and so overlooks edits by hand.
        if wanted == self._written_labels.get(name):
            return
        try:
            node = self._api.get("nodes", name)
            owned = [
                label
                for label in node["metadata"].get("labels", {})
                if label.startswith("akash.network") or label == "nvidia.com/gpu.present"
            ]
            self._api.patch(node, {"metadata": {"labels": dict.fromkeys(owned) | wanted}})
        except (NotFoundError, ConnectionError):
            return  # the node is gone, or the next change tries again
        self._written_labels[name] = wanted


def _allocatable(node):
    return node["status"]["allocatable"]


def _is_scheduled(pod):
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("PodScheduled", "True") for each in conditions)


def _requests(pod):
    return [figures(each["resources"].get("requests", {})) for each in pod["spec"]["containers"]]


def _node_of(pod):
    return pod and pod["spec"].get("nodeName")
