"""What lies outside the guest and is not real: a second GPU node, the provider and the DNS."""

import contextlib
import datetime
import threading

from tests.node import network, real_node
from tests.node.dns import Dns
from tests.rig import Behaviour, objects
from tests.rig.certificates import self_signed
from tests.rig.kubelet import Kubelet, Machine
from tests.rig.provider import Provider
from tests.rig.web import Server

# akash-ext never cordons the last GPU node. This one has another model, so no lease can move to it.
NODE = "node2"
_HEARTBEAT_SECONDS = 5
# As the provider's chart sets it.
_LEASE_TIMER = {"AKASH_MONITOR_MAX_RETRIES": "2304", "AKASH_MONITOR_RETRY_PERIOD": "30s"}


class StandIns:
    """Start them before the real node joins, so that the provider's pods go to the other."""

    def __init__(self, control_plane, folder):
        self._api = control_plane.api
        with contextlib.ExitStack() as self._stack:
            kubelet = self._own(Kubelet(self._api, control_plane.key_pair))
            kubelet.add_node(NODE, gpus=8, model="h100")
            self._start_heartbeat()
            for manifest in objects.akash_services(prefer=NODE, provider_environment=_LEASE_TIMER):
                self._api.create(manifest)
            key_pair = self_signed(folder, "provider")
            self.provider = self._own(Provider(kubelet, key_pair, Behaviour.of()))
            machine = Machine(len(real_node.CARDS), real_node.MODEL, "nvidia")
            self.provider.operator.add_machine(real_node.NAME, machine)
            self.provider.wait_ready()
            records = self._serve("akash-provider", 8443, self.provider.endpoint, key_pair)
            records |= self._serve("operator-inventory", 8080, self.provider.operator.endpoint)
            self._own(Dns(network.HOST, records))
            self._stack = self._stack.pop_all()

    def close(self):
        self._stack.close()

    def _own(self, part):
        return self._stack.enter_context(contextlib.closing(part))

    def _serve(self, service, port, endpoint, key_pair=None):
        """Listen on the Service's address, and return its DNS record."""
        namespace = objects.SERVICES_NAMESPACE
        address = self._api.get("services", service, namespace)["spec"]["clusterIP"]
        self._own(Server(endpoint.serve, key_pair, (address, port)))
        return {f"{service}.{namespace}.svc.cluster.local": address}

    def _start_heartbeat(self):
        """The node lifecycle controller runs here, and would take a silent node for dead."""
        version = "coordination.k8s.io/v1"
        # The controller sees no renewal of a Lease that it first saw without a time.
        lease = objects.manifest("Lease", NODE, "kube-node-lease", version=version) | _renewal()
        self._api.create(lease)
        stopped = threading.Event()
        self._stack.callback(stopped.set)

        def beat():
            while not stopped.wait(_HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):
                    self._api.patch(lease, _renewal())

        threading.Thread(target=beat, daemon=True).start()


def _renewal():
    return {"spec": {"renewTime": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}}
