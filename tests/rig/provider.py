"""A stand-in for the provider's bidding and `/status`, with its faults. See also orders.py.

    provider = rig.start_provider("0.6.2", overcommit={"cpu": 100})
    order = provider.order(gpu=8)        # reserves, asks the price script, bids
    order.close()                        # the reservation goes, but the capacity does not return
    provider.available("gpu")            # as `/status` has it; also for one node
    provider.price_script = path         # or a function (owner, request) -> price or None
    provider.endpoint.fault = "html"     # see endpoint.py
    provider.leaked_requests             # each request to the gateway stays in its memory
    provider.operator                    # see inventory_operator.py

Like the real one it keeps a list of reservations and a working copy of the operator's last
snapshot. Reserving subtracts from the copy; only a new snapshot ever adds anything back.
"""

import itertools
import json
import threading

from . import objects
from .endpoint import Endpoint
from .inventory import Snapshot, without_empty
from .inventory_operator import InventoryOperator
from .orders import Order
from .pod_states import is_running
from .provider_log import log_line
from .waiting import eventually

_INVENTORY = "provider-cluster"


class Provider:
    def __init__(self, kubelet, key_pair, behaviour, *, overcommit=None, price_script=None):
        """`overcommit` is in percent, for any of cpu, gpu, memory and storage_ephemeral."""
        self.api, self.behaviour, self.certificate = kubelet.api, behaviour, key_pair.certificate
        self.overcommit = overcommit or {}
        self.price_script = price_script
        self.script_environment = {}
        self.reclamation_seconds = None
        self.is_running = False
        self._logs = kubelet.logs
        self._lock = threading.RLock()
        self._reservations = []
        self._snapshot = self._working_copy = Snapshot()
        self._dseqs = itertools.count(20_000_001)
        self.endpoint = Endpoint("/status", self._document, key_pair)
        self.url = self.endpoint.url
        self.operator = InventoryOperator(self.api, kubelet.machines, behaviour, self._on_snapshot)
        self._watch = self.api.watch("pods", self._on_pod, objects.SERVICES_NAMESPACE)

    def close(self):
        self._watch.stop()
        self.operator.close()
        self.endpoint.close()

    @property
    def leaked_requests(self):
        return self.endpoint.requests

    def wait_ready(self):
        eventually(lambda: self.is_running)
        self.operator.settle()

    def scale(self, replicas):
        """Scale the provider's StatefulSet, and wait until `/status` has followed."""
        provider = self.api.get("statefulsets", "akash-provider", objects.SERVICES_NAMESPACE)
        self.api.patch(provider, {"spec": {"replicas": replicas}})
        eventually(lambda: self.is_running, equals=bool(replicas))

    def order(self, owner=objects.OWNER, *, dseq=None, **resources):
        """Take an order as far as the bid. `resources` are those of `Order`."""
        order = Order(self, objects.Lease(dseq or next(self._dseqs), owner), **resources)
        order.process()
        return order

    def available(self, resource, node=None):
        """Millicores, a count or bytes, summed over the nodes of `/status`."""
        nodes = self.status()["cluster"]["inventory"]["available"].get("nodes", [])
        return sum(each["available"][resource] for each in nodes if node in (None, each["name"]))

    def offered_nodes(self):
        return list(self._working_copy.nodes)

    def status(self, with_nodes=True):
        with self._lock:
            shown = self._working_copy if with_nodes else Snapshot()
            orders = list(self._reservations)
        inventory = without_empty(
            active=[order.reservation() for order in orders if order.is_active],
            pending=[order.reservation() for order in orders if not order.is_active],
        )
        inventory["available"] = shown.for_provider(self.behaviour.clamps_available)
        leases = sum(order.state == "won" for order in orders)
        window = without_empty(reclamation_window=(self.reclamation_seconds or 0) * 10**9)
        return window | {
            "cluster": {"leases": leases, "inventory": inventory},
            "bidengine": {"orders": len(orders) - leases},
            "manifest": {"deployments": leases},
            "cluster_public_hostname": "provider.invalid",
            "address": objects.PROVIDER,
        }

    def log(self, level, message, module, **fields):
        if level == "D" and self.behaviour.hides_debug_lines:
            return
        style = {"colour": self.behaviour.logs_in_colour, "format": self.behaviour.log_format}
        line = log_line(level, message, module, fields, **style)
        self._logs.write(objects.SERVICES_NAMESPACE, objects.PROVIDER_POD, line)

    def reserve(self, order):
        with self._lock:
            requested = f"order={order.id}, resources={order.logged_resources()}"
            self.log("D", f"reservation requested. {requested}", _INVENTORY)
            if not self._subtract(order):
                self.log("I", "insufficient capacity for reservation", _INVENTORY, order=order.id)
                return False
            self._reservations.append(order)
            return True

    def unreserve(self, order):
        with self._lock:
            self.log("D", "unreserving capacity", _INVENTORY, order=order.id)
            self.log("I", "attempting to removing reservation", _INVENTORY, order=order.id)
            self.log("I", "removing reservation", _INVENTORY, order=order.id)
            self._reservations.remove(order)
            self.log("I", "unreserve capacity complete", _INVENTORY, order=order.id)

    def activate(self, order):
        self.operator.settle()
        with self._lock:
            order.is_active = True
            self.log("D", "reservation status update", _INVENTORY, order=order.id, allocated="true")
            if self.behaviour.replays_snapshot_for_leases:
                self._on_snapshot(self._snapshot)

    def _subtract(self, order):
        placed = self._working_copy.after(order.committed, order.count, order.model)
        if placed:
            self._working_copy, nodes = placed
            if order.committed["gpu"] and order.model == "*":
                order.vendor, order.model = nodes[0].cards[0]
        return bool(placed)

    def _on_snapshot(self, snapshot):
        with self._lock:
            self._snapshot = self._working_copy = snapshot
            dump = snapshot.for_provider(self.behaviour.clamps_available)
            dump = json.dumps(dump, separators=(",", ":"))
            self.log("D", f"cluster resources dump={dump}", _INVENTORY)
            for order in self._reservations:
                # One that no longer fits is not subtracted at all, which can mask a ghost.
                if not order.is_active and not self._subtract(order):
                    message = "adjust inventory for pending reservation"
                    self.log("E", message, _INVENTORY, error="insufficient capacity")

    def _on_pod(self, old, pod):
        if (pod or old)["metadata"]["name"] == objects.PROVIDER_POD:
            was_running, self.is_running = self.is_running, bool(pod and is_running(pod))
            if was_running and not self.is_running:
                self._logs.end_streams()
            elif self.is_running and not was_running:
                # A new process connects to the operator anew, so no ghost survives a restart.
                with self._lock:
                    self._on_snapshot(self._snapshot)

    def _document(self, with_nodes):
        return self.status(with_nodes) if self.is_running else None
