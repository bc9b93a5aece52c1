"""One test's cluster, and all that it starts there. The package's docstring has an example."""

import contextlib
import itertools
import tempfile
from pathlib import Path

from . import objects
from .behaviour import LATEST, Behaviour
from .certificates import self_signed
from .kubelet import Kubelet
from .pod_states import is_running
from .product import Product, merged
from .provider import Provider
from .proxy import Proxy
from .waiting import eventually

STATE_NAMESPACE = "akash-ext"


class Rig:
    """Starts with no nodes, and an empty `akash-ext` namespace. Closing it empties the cluster."""

    def __init__(self, control_plane):
        self.control_plane = control_plane
        self.api, self.audit = control_plane.api, control_plane.audit
        self.provider = None
        self.products = []
        self._dseqs = itertools.count(10_000_001)
        control_plane.reset()
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rig-")))
            stack.callback(control_plane.reset)
            self.api.create(objects.namespace(STATE_NAMESPACE))
            self.api.create(objects.nvidia_runtime_class())
            self.kubelet = Kubelet(self.api, control_plane.key_pair)
            stack.callback(self.kubelet.close)
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def enter(self, part):
        """Have something closed with the rig."""
        self._stack.callback(part.close)
        return part

    def add_node(self, name, **options):
        """See `Kubelet.add_node`."""
        return self.kubelet.add_node(name, **options)

    def node(self, name):
        return self.api.get("nodes", name)

    def is_cordoned(self, name):
        return self.node(name)["spec"].get("unschedulable", False)

    def cordon(self, name, cordoned=True):
        """Cordon or uncordon as a person does."""
        self.api.patch(self.node(name), {"spec": {"unschedulable": cordoned or None}})

    def add_lease(self, service="web", *, owner=objects.OWNER, dseq=None, wait=True, **options):
        """A lease with one service, made past the provider; returns its `objects.Lease`.

        `options` are those of `objects.lease_workload`: count, cpu, memory, gpu, prefer and so on.
        """
        lease = objects.Lease(dseq or next(self._dseqs), owner)
        self.api.ensure(objects.lease_namespace(lease))
        self.api.create(objects.lease_workload(lease, service, **options))
        if wait:
            eventually(
                lambda: len(self.running_pods(lease, service)), equals=options.get("count", 1)
            )
        return lease

    def pods(self, lease, service=None, *, phase=None):
        fields = f"status.phase={phase}" if phase else ""
        return self.api.list("pods", lease.namespace, _selector(service), fields)

    def running_pods(self, lease, service=None):
        return list(filter(is_running, self.pods(lease, service, phase="Running")))

    def pod(self, lease, service=None):
        """A running pod of the lease, once there is one."""
        return eventually(lambda: self.running_pods(lease, service))[0]

    def lease_events(self, lease, service=None, *, reason=None):
        """The Events that the provider's gateway finds for `lease-events [--service]`.

        As on a real cluster, those without `service` include the scheduler's and the controllers'.
        """
        events = self.api.list("events", lease.namespace, _selector(service))
        return [event for event in events if reason in (None, event["reason"])]

    def add_device_plugin(self, install="nvdp", node_selector=None):
        """Only the pods. What a node advertises is set through the kubelet."""
        for manifest in objects.device_plugin(install, node_selector):
            self.api.ensure(manifest)

    def start_provider(self, version=LATEST, *, overcommit=None, price_script=None, **switches):
        """Install the provider and its operator, on the first node, and wait until both serve.

        `switches` override the version's `Behaviour`.
        """
        assert self.kubelet.machines, "add a node first: the provider's pods need one"
        for manifest in objects.akash_services(prefer=next(iter(self.kubelet.machines))):
            self.api.ensure(manifest)
        self.provider = Provider(
            self.kubelet,
            self_signed(self.folder, "provider"),
            Behaviour.of(version, **switches),
            overcommit=overcommit,
            price_script=price_script,
        )
        self._stack.callback(self.provider.close)
        self.provider.wait_ready()
        return self.provider

    def start_proxy(self):
        return self.enter(Proxy(self.control_plane, self._find_service))

    def product(self, config=None, *, kubeconfig=None, env=None):
        """A configured `Product` that is not started. It knows the provider, if one is running."""
        urls = {}
        if self.provider:
            urls = {"status_url": self.provider.url, "inventory_url": self.provider.operator.url}
        product = Product(
            self.folder / f"product-{len(self.products) + 1}",
            merged({"provider": urls}, config or {}),
            kubeconfig=kubeconfig or self.control_plane.kubeconfig(),
            env=env,
        )
        self.products.append(product)
        self._stack.callback(product.kill)
        return product

    def start_product(self, config=None, command="run", *arguments, wait=True, **options):
        """Start a command. For `run`, wait until it is ready unless `wait` is false."""
        product = self.product(config, **options).start(command, *arguments)
        return product.wait_ready() if wait and command == "run" else product

    def start_agent(self, node, config=None, **options):
        """Start the node's agent, with the boot id that the node has now."""
        agent = self.product(config, **options)
        agent.set_boot_id(self.kubelet.machines[node].boot_id)
        return agent.start("agent", "--node", node)

    def command(self, *arguments, config=None, **options):
        """Run a command to its end: `rig.command("check", "--json")`."""
        return self.product(config).command(*arguments, **options)

    def _find_service(self, name):
        if not self.provider:
            return None
        services = {"akash-provider": self.provider, "operator-inventory": self.provider.operator}
        return services[name].endpoint if name in services else None


def _selector(service):
    return f"{objects.SERVICE_LABEL} in ({service})" if service else ""
