"""The real provider with its operators and chain, on a `Rig`. It answers as the stand-in does."""

import contextlib
import re
import ssl
import time
import warnings

import urllib3
import yaml

from tests.real.chain import Chain
from tests.real.confinement import POD_NETWORK, PUBLIC_HOST
from tests.real.containers import Container
from tests.real.hardware import Hardware
from tests.real.tenant import Tenant
from tests.rig import ControlPlane, Rig, eventually, objects, spawn
from tests.rig.control_plane import CONTROLLERS
from tests.rig.namespaces import is_confined
from tests.rig.processes import kill

STATUS_URL = f"https://{PUBLIC_HOST}:8443/status"
INVENTORY_URL = "http://127.0.0.1:8080/v1/inventory"
METRICS_URL = "http://127.0.0.1:9100/metrics"
# The discovery pods have 8081, and here all pods share one set of ports.
_INVENTORY_GRPC_PORT, _HOSTNAME_PORT = 8082, 8188
_ATTRIBUTES = {
    "capabilities/gpu/vendor/nvidia/model/a100": "true",
    "capabilities/storage/1/class": "ram",
    "capabilities/storage/1/persistent": "false",
}


@contextlib.contextmanager
def real_rig():
    """A `Rig` whose pods have addresses, and whose Services have endpoints."""
    assert is_confined(), "upstream's programs run only confined: use scripts/test-real"
    controllers = f"{CONTROLLERS},endpoint,endpointslice"
    # Upstream watches from "now", which the cache cannot tell with an etcd as old as ours.
    with ControlPlane(controllers=controllers, watch_cache=False) as plane, Rig(plane) as rig:
        rig.kubelet.pod_addresses = POD_NETWORK.hosts()
        yield rig


class RealProvider:
    """Use `rig.enter(RealProvider(rig, release))`, once the nodes are there."""

    def __init__(self, rig, release, *, price_script="#!/bin/sh\necho 1\n", flags=(), env=None):
        self.release, self._rig = release, rig
        self._kubeconfig = ["--kubeconfig", rig.control_plane.admin_kubeconfig()]
        self._program = release.folder / "provider-services"
        self._http = urllib3.PoolManager(cert_reqs=ssl.CERT_NONE, retries=False, timeout=10)
        self.price_script = rig.folder / "price_script.sh"
        self.price_script.write_text(price_script)
        self.price_script.chmod(0o755)
        with contextlib.ExitStack() as self._stack:
            self.chain = self._keep(Chain(release, rig.folder, ("provider", "tenant", "spammer")))
            self.tenant = Tenant(self.chain, "tenant", rig.folder)
            self.spammer = Tenant(self.chain, "spammer", rig.folder)
            self._register()
            self._prepare_cluster()
            self.hardware = self._keep(Hardware(rig.kubelet))
            self._start_hostname_operator()
            self.operator = self._container(objects.OPERATOR_LABELS, self._operator_command())
            self.container = self._container(
                objects.PROVIDER_LABELS, [*self._provider_command(), *flags], env
            )
            self._install(self._chain_settings() | (env or {}))
            self.url, self.operator.url, rig.provider = STATUS_URL, INVENTORY_URL, self
            self.close = self._stack.pop_all().close

    def lease_url(self, lease):
        return STATUS_URL.replace("/status", f"/lease/{lease.dseq}/1/1/status")

    def get(self, url, **options):
        with warnings.catch_warnings(action="ignore"):
            try:
                response = self._http.request("GET", url, **options)
            except urllib3.exceptions.HTTPError as error:
                raise ConnectionError(error) from None
        assert response.status == 200, f"{url}: {response.status}"
        return response

    def status(self):
        return self.get(STATUS_URL).json()

    def inventory(self):
        return self.get(INVENTORY_URL).json()

    def counted(self, node):
        """The node's resources in `/v1/inventory`."""
        return {each["name"]: each["resources"] for each in self.inventory()["nodes"] or ()}[node]

    def offered_nodes(self):
        return sorted(each["name"] for each in self._offered())

    def available(self, resource, node=None):
        nodes = self._offered()
        return sum(each["available"][resource] for each in nodes if node in (None, each["name"]))

    def restart_operator(self):
        api, starts = self._rig.api, self.operator.starts
        (pod,) = api.list("pods", labels="app.kubernetes.io/instance=inventory-service")
        api.delete(pod)
        eventually(lambda: self.operator.starts > starts)
        self.wait_ready()

    def wait_ready(self):
        """Until every open node is on offer, with the models of its cards."""
        machines = self._rig.kubelet.machines
        wanted = sorted(name for name in machines if not self._rig.is_cordoned(name))
        for name in wanted:
            cards = 0 if self.hardware.failing_gpu_queries else machines[name].gpus
            eventually(lambda name=name: len(self.counted(name)["gpu"]["info"] or ()), equals=cards)
        eventually(self.offered_nodes, equals=wanted, interval=0.3)
        return self

    def refuse(self, tenant):
        """Have the price script fail for this tenant's orders."""
        self.price_script.write_text(
            f'#!/bin/sh\n[ "$AKASH_OWNER" != {tenant.address} ] && echo 1\n'
        )

    def logged_at(self, message, lease):
        """When the provider logged this of the order, by `time.monotonic`; else None."""
        named = re.compile(rf"{message}.*{lease.order_id}\b")
        return next((at for at, line in self.container.log[::-1] if named.search(line)), None)

    def wait_for_drop(self, lease):
        eventually(lambda: self.logged_at("unreserve capacity complete", lease))

    def _offered(self):
        return self.status()["cluster"]["inventory"]["available"].get("nodes", [])

    def _keep(self, part):
        self._stack.callback(part.close)
        return part

    def _container(self, labels, command, environment=None):
        environment = self.chain.environment | (environment or {})
        return self._keep(Container(self._rig.kubelet, labels, command, environment))

    def _chain_settings(self):
        """As the chart has them. Older releases run on a chain that akash-ext does not read."""
        if not self.release.since("0.10.0"):
            return {}
        shared = {name: self.chain.environment[name] for name in ("AKASH_NODE", "AKASH_CHAIN_ID")}
        return shared | {"AKASH_FROM": self.chain.addresses["provider"]}

    def _register(self):
        record = self._rig.folder / "provider.yaml"
        attributes = [{"key": key, "value": value} for key, value in _ATTRIBUTES.items()]
        host = STATUS_URL.removesuffix("/status")
        record.write_text(yaml.dump({"host": host, "attributes": attributes}))
        self.chain.transact("provider", "provider", "create", record)
        generate = ("tx", "cert", "generate", "server", PUBLIC_HOST, "--from", "provider")
        self.chain.run("provider-services", *generate)
        self.chain.transact("provider", "cert", "publish", "server")
        self.tenant.publish_certificate()
        self.spammer.publish_certificate()

    def _prepare_cluster(self):
        api = self._rig.api
        for crd in filter(None, yaml.safe_load_all((self.release.folder / "crd.yaml").read_text())):
            api.create(crd)
        for name in ("lease", objects.SERVICES_NAMESPACE):
            api.create(objects.namespace(name))
        account = "operator-inventory-hardware-discovery"
        api.create(objects.manifest("ServiceAccount", account, objects.SERVICES_NAMESPACE))
        eventually(lambda: api.request("GET", "/apis/akash.network/v2beta2/providerhosts"))

    def _install(self, environment):
        first = next(iter(self._rig.kubelet.machines))
        *manifests, operators_service = objects.akash_services(
            first, _INVENTORY_GRPC_PORT, environment
        )
        for manifest in manifests:
            self._rig.api.ensure(manifest)
        # v0.6 deadlocks if a snapshot comes while it starts, and reconnects 5 s after that.
        eventually(self.status, interval=0.3)
        settled = time.monotonic() + (0 if self.release.since("0.10.0") else 5)
        eventually(lambda: time.monotonic() > settled)
        self._rig.api.create(operators_service)

    def _start_hostname_operator(self):
        command = [self._program, "operator", "hostname", *self._kubeconfig]
        with (self._rig.folder / "hostname-operator.log").open("wb") as log:
            process = spawn(
                [*command, f"--rest-port={_HOSTNAME_PORT}"],
                env=self.chain.environment,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(kill, process)
        eventually(lambda: self.get(f"http://127.0.0.1:{_HOSTNAME_PORT}/health"))

    def _operator_command(self):
        return [
            *(self._program, "operator", "inventory", *self._kubeconfig),
            "--rest-port=8080",
            f"--grpc-port={_INVENTORY_GRPC_PORT}",
            f"--provider-configs-url={self.hardware.registry_url}",
        ]

    def _provider_command(self):
        return [
            *(self._program, "run", "--from=provider", "--cluster-k8s", *self._kubeconfig),
            f"--cluster-public-hostname={PUBLIC_HOST}",
            "--cluster-node-port-quantity=100",
            "--deployment-runtime-class=none",
            f"--hostname-operator-endpoint=127.0.0.1:{_HOSTNAME_PORT}",
            "--bid-price-strategy=shellScript",
            f"--bid-price-script-path={self.price_script}",
            "--metrics-listener=127.0.0.1:9100",
        ]
