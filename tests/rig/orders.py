"""An order at the stand-in provider, from its reservation to its end. Made by `Provider.order`.

`order.state` is "open" once the provider has bid, else "no-capacity" or "declined" (by the price
script, with the reason in `order.error`). An open order is ended by `close()`, `lose()`,
`time_out()` or `win()`; until then its reservation is held.
"""

import json
import os
import subprocess

from . import objects
from .inventory import RESOURCES, without_empty
from .pod_states import is_running
from .quantities import amount, cpu_text, millicores
from .waiting import eventually

MAX_PRICE = 1_000_000
SCRIPT_TIMEOUT = 10


class Order:
    def __init__(
        self,
        provider,
        lease,
        *,
        cpu=1,
        memory="1Gi",
        storage="1Gi",
        gpu=0,
        model="*",
        count=1,
        volumes=None,
    ):
        """Amounts are per replica. `volumes` is by class: {"ram": "8Gi", "beta3": "100Gi"}."""
        self.lease, self.id, self.count, self.model = lease, lease.order_id, count, model
        self.state = self.error = None
        self.is_active = False
        self.vendor = "nvidia"
        self.ordered = {
            "cpu": millicores(cpu),
            "gpu": gpu,
            "memory": amount(memory),
            "storage_ephemeral": amount(storage),
            "storage": {name: amount(size) for name, size in (volumes or {}).items()},
        }
        self.committed = self.ordered | {
            resource: max(round(self.ordered[resource] / (1 + percent / 100)), 1)
            for resource, percent in provider.overcommit.items()
            if self.ordered[resource]
        }
        self._provider = provider

    def __repr__(self):
        return f"<Order {self.id} {self.state} {self.error or ''}>"

    def process(self):
        """Reserve first and ask the price second, which is why even a refusal leaves a ghost."""
        self._provider.log("I", "order detected", "bidengine-service", order=f"order/{self.id}")
        self._log("I", "group fetched")
        self._log("I", "requesting reservation")
        if not self._provider.reserve(self):
            self._log("E", "reserving resources", err="insufficient capacity")
            self._log("I", "shutting down")
            self.state = "no-capacity"
            return
        self._log("I", "Reservation fulfilled")
        try:
            price = self._price()
        except (ValueError, subprocess.TimeoutExpired) as error:
            self.error = str(error)
            self._end("declined", "E", "error calculating price", err=f"script failure: {error}")
            return
        if price > MAX_PRICE:
            self._end("declined", "I", "Price too high, not bidding")
            return
        self._log("D", "submitting fulfillment", price=f"{price:.18f}uakt")
        self._log("I", "bid complete")
        self.state = "open"

    def close(self):
        """The tenant closes the order, or the lease that it became."""
        if self.state == "won":
            self._provider.api.delete(objects.lease_namespace(self.lease))
            self._provider.unreserve(self)
            self.state = "closed"
        else:
            self._end("closed", "I", "order closed")

    def lose(self):
        self._end("lost", "I", "lease lost", lease=f"{self.id}/akash1anotherprovider")

    def time_out(self):
        self._end("timeout", "I", "bid timeout, closing bid")

    def win(self, *, manifest=True, wait=True, **pod_options):
        """Deploy the lease and, with `wait`, make it active. Otherwise it stays in `pending`."""
        self._log("I", "lease won", lease=f"{self.id}/{self.lease.provider}")
        self._log("I", "shutting down")
        self.state = "won"
        if manifest:
            api = self._provider.api
            api.create(objects.lease_namespace(self.lease))
            api.create(objects.lease_workload(self.lease, **self._workload() | pod_options))
            if wait:
                self.activate()
        return self.lease

    def activate(self):
        api, namespace = self._provider.api, self.lease.namespace
        eventually(lambda: sum(map(is_running, api.list("pods", namespace))), equals=self.count)
        self._provider.activate(self)

    def reservation(self):
        """Its entry under `pending` or `active` in `/status`."""
        volumes = {name: size * self.count for name, size in self.committed["storage"].items()}
        totals = {resource: self.committed[resource] * self.count for resource in RESOURCES}
        return totals | without_empty(storage=volumes)

    def logged_resources(self):
        def value(number):
            return {"val": str(number)}

        sizes = {"default": self.ordered["storage_ephemeral"], **self.ordered["storage"]}
        resource = {
            "id": 1,
            "cpu": {"units": value(self.ordered["cpu"])},
            "memory": {"size": value(self.ordered["memory"])},
            "storage": [{"name": name, "size": value(size)} for name, size in sizes.items()],
            "gpu": {"units": value(self.ordered["gpu"])},
            "endpoints": [],
        }
        group = [{"resource": resource, "count": self.count, "price": _max_price()}]
        return json.dumps(group, separators=(",", ":"))

    def price_request(self):
        """What the price script reads on stdin."""
        committed = self._provider.behaviour.prices_committed_amounts
        replica = self.committed if committed else self.ordered
        sizes = {"ephemeral": replica["storage_ephemeral"], **replica["storage"]}
        attributes = {"vendor": {self.vendor: {"model": self.model}}} if replica["gpu"] else {}
        resource = {
            "memory": replica["memory"],
            "cpu": replica["cpu"],
            "gpu": {"units": replica["gpu"], "attributes": attributes},
            "storage": [{"class": name, "size": size} for name, size in sizes.items()],
            "count": self.count,
            "endpoint_quantity": 1,
            "ip_lease_quantity": 0,
        }
        return {"resources": [resource], "price": _max_price(), "price_precision": 6}

    def _price(self):
        script = self._provider.price_script
        if script is None:
            return 1.0
        if callable(script):
            price = float(script(self.lease.owner, self.price_request()) or 0)
        else:
            price = float(self._run(script))
        if not price > 0:
            raise ValueError("the price is not above zero")
        return price

    def _run(self, script):
        order = {"AKASH_OWNER": self.lease.owner, "AKASH_DENOM": "uakt"}
        result = subprocess.run(
            [script],
            input=json.dumps(self.price_request()) + "\n",
            env={"PATH": os.environ["PATH"], **self._provider.script_environment, **order},
            capture_output=True,
            text=True,
            timeout=SCRIPT_TIMEOUT,
            check=False,
        )
        if result.returncode:
            raise ValueError(f"exit status {result.returncode}: {result.stderr.strip()}")
        return result.stdout

    def _workload(self):
        ordered, committed = self.ordered, self.committed
        return {
            "count": self.count,
            "cpu": cpu_text(ordered["cpu"]),
            "memory": ordered["memory"] + ordered["storage"].get("ram", 0),
            "storage": ordered["storage_ephemeral"],
            "gpu": committed["gpu"],
            "model": self.model,
            "vendor": self.vendor,
            "requests": {
                "cpu": cpu_text(committed["cpu"]),
                "memory": str(committed["memory"]),
                "ephemeral-storage": str(committed["storage_ephemeral"]),
            },
        }

    def _end(self, state, level, message, **fields):
        assert self.state in (None, "open"), f"{self} holds no reservation"
        self._log(level, message, **fields)
        self._log("I", "shutting down")
        self._log("D", "unreserving reservation")
        self._provider.unreserve(self)
        if self.state == "open":
            self._log("D", "closing bid")
            self._log("I", "bid closed")
        self.state = state

    def _log(self, level, message, **fields):
        self._provider.log(level, message, "bidengine-order", order=self.id, **fields)


def _max_price():
    return {"denom": "uakt", "amount": f"{MAX_PRICE:.18f}"}
