"""A tenant who uses upstream's own commands."""

import itertools
import json

import yaml

from tests.rig import eventually, objects


class Tenant:
    def __init__(self, chain, account, folder):
        self.address = chain.addresses[account]
        self._chain, self._account, self._folder = chain, account, folder
        self._provider = chain.addresses["provider"]
        self._dseqs = itertools.count(1001)

    def publish_certificate(self):
        self._chain.run("provider-services", "tx", "cert", "generate", "client", *self._who)
        self._chain.transact(self._account, "cert", "publish", "client")

    def order(self, **resources):
        """Gives the `objects.Lease` that it may become. `resources` are those of `sdl`."""
        lease = objects.Lease(next(self._dseqs), self.address, provider=self._provider)
        self._sdl(lease).write_text(yaml.dump(sdl(**resources)))
        options = ["--dseq", lease.dseq, "--deposit", "5000000uakt"]
        self._chain.transact(self._account, "deployment", "create", self._sdl(lease), *options)
        return lease

    def bids(self, lease):
        filters = ["--owner", self.address, "--dseq", lease.dseq]
        return self._chain.query("market", "bid", "list", *filters)["bids"]

    def order_with_bid(self, **resources):
        lease = self.order(**resources)
        eventually(lambda: self.bids(lease), interval=0.3)
        return lease

    def accept(self, lease, provider=None):
        which = ("--dseq", lease.dseq, "--provider", provider or self._provider)
        self._chain.transact(self._account, "market", "lease", "create", *which)

    def deploy(self, **resources):
        self.accept(lease := self.order_with_bid(**resources))
        eventually(lambda: self.command("send-manifest", lease, self._sdl(lease)), interval=0.5)
        return lease

    def close(self, lease):
        self._chain.transact(self._account, "deployment", "close", "--dseq", lease.dseq)

    def command(self, name, lease, *arguments):
        return self._chain.run(
            "provider-services", name, *arguments, *self._which(lease), *self._who
        )

    def events(self, lease, *arguments):
        """What `lease-events` prints: JSON objects, one after the other."""
        text, found = self.command("lease-events", lease, *arguments), []
        while text := text.lstrip():
            event, end = json.JSONDecoder().raw_decode(text)
            found, text = [*found, event], text[end:]
        return found

    @property
    def _who(self):
        return "--from", self._account

    def _which(self, lease):
        return "--dseq", lease.dseq, "--provider", self._provider

    def _sdl(self, lease):
        return self._folder / f"{self._account}-{lease.dseq}.yaml"


def sdl(service="web", cpu=1, memory="1Gi", gpu=0, count=1, ram=None, model="a100"):
    resources = {"cpu": {"units": cpu}, "memory": {"size": memory}, "storage": [{"size": "1Gi"}]}
    exposed = [{"port": 8000, "to": [{"global": True}]}]
    container = {"image": "tenant.invalid/app:1", "expose": exposed}
    if gpu:
        resources["gpu"] = {"units": gpu, "attributes": {"vendor": {"nvidia": [{"model": model}]}}}
    if ram:
        resources["storage"].append({"name": "shm", "size": ram, "attributes": {"class": "ram"}})
        container["params"] = {"storage": {"shm": {"mount": "/dev/shm"}}}
    return {
        "version": "2.0",
        "services": {service: container},
        "profiles": {
            "compute": {service: {"resources": resources}},
            "placement": {"here": {"pricing": {service: {"denom": "uakt", "amount": 1000}}}},
        },
        "deployment": {service: {"here": {"profile": service, "count": count}}},
    }
