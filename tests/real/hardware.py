"""Stand-ins for what the real operator asks about hardware: discovery pods and the GPU registry."""

from tests.rig import objects
from tests.rig.web import Server

_NVIDIA = "10de"
_PRODUCTS = {"a100": "20b2", "h100": "2330"}
_DISCOVERY_PORT = 8081


class Hardware:
    def __init__(self, kubelet):
        self.failing_gpu_queries = False
        self._kubelet = kubelet
        self._discovery = Server(self._describe, address=("0.0.0.0", _DISCOVERY_PORT))
        self._registry = Server(self._list_models)
        self.registry_url = self._registry.url

    def close(self):
        self._discovery.close()
        self._registry.close()

    def _describe(self, exchange):
        """The API server dials the pod's address, which tells us the node."""
        address = exchange.connection.getsockname()[0]
        (pod,) = self._kubelet.api.list(
            "pods", objects.SERVICES_NAMESPACE, fields=f"status.podIP={address}"
        )
        machine = self._kubelet.machines[pod["spec"]["nodeName"]]
        if exchange.route == "/cpu":
            exchange.reply({"processors": [{"id": 0, "vendor": "stand-in", "total_threads": 32}]})
        elif exchange.route == "/gpu" and not self.failing_gpu_queries:
            device = {"vendor": {"id": _NVIDIA}, "product": {"id": _PRODUCTS[machine.model]}}
            exchange.reply({"cards": [{"index": n, "pci": device} for n in range(machine.gpus)]})
        else:
            exchange.reply(b"", 500)

    def _list_models(self, exchange):
        # The operator loses an answer that comes before it watches its nodes.
        self._registry.closed.wait(1)
        devices = {
            product: {"name": model, "interface": "SXM4", "memory_size": "80Gi"}
            for model, product in _PRODUCTS.items()
        }
        exchange.reply({_NVIDIA: {"name": "nvidia", "devices": devices}})
