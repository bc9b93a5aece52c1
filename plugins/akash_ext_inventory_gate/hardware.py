"""What a node's labels and pods say about its GPUs."""

import re

from akash_ext import Node, Pod

AKASH = "akash.network"
_MODEL = f"{AKASH}/capabilities.gpu.vendor."
# NVIDIA by vendor, with or without the PCI class. AMD by class alone, since its vendor id is
# also that of the display chip in many a CPU.
_NFD = re.compile(
    r"feature\.node\.kubernetes\.io/(pci-(03\w\w_)?10de\.present|pci-(0380|1200)_1002\.present|amd-gpu)"
)
_DEVICE_PLUGIN = re.compile(r"(nvidia|nvdp|amd|gpu).*device-plugin|amdgpu-dp")
# The nvdp chart gives these DaemonSets the name and labels of the plugin's own.
_BESIDE_THE_PLUGIN = re.compile(r"feature-discovery|mps-control|validator|labeller")


def advertised(node: Node) -> int:
    """Allocatable GPUs under any name, so with shared ones and MIG slices."""
    return (node.allocatable.gpu if node.allocatable else 0) + sum(node.other_gpus.values())


def registered(node: Node) -> int:
    """GPUs that the kubelet knows of, healthy or not."""
    return (node.capacity.gpu if node.capacity else 0) + sum(node.other_gpus.values())


def labelled_cards(node: Node) -> int:
    """By Akash's model labels. Each has variants for memory and interface, with the same cards."""
    return sum(
        _count(value)
        for label, value in node.labels.items()
        if label.startswith(_MODEL) and ".ram." not in label and ".interface." not in label
    )


def gfd_count(node: Node) -> int:
    return _count(node.labels.get("nvidia.com/gpu.count", ""))


def physical_cards(node: Node) -> int:
    """Cards on the bus now by a witness other than the operator; 0 if there is none."""
    if node.agent and node.agent.cards:
        return sum(card.presence == "present" for card in node.agent.cards)
    # With this strategy GFD counts slices.
    return 0 if node.labels.get("nvidia.com/mig.strategy") == "single" else gfd_count(node)


def has_nfd_label(node: Node) -> bool:
    return any(value == "true" and _NFD.fullmatch(label) for label, value in node.labels.items())


def device_plugin_pod(node: Node) -> Pod | None:
    pods = (
        pod
        for pod in node.other_pods
        if _DEVICE_PLUGIN.search(f"{pod.app} {pod.controller_name or pod.name}")
        and not _BESIDE_THE_PLUGIN.search(pod.controller_name or pod.name)
    )
    return min(pods, key=lambda pod: (pod.deleting, pod.name), default=None)


def discovery_pod(node: Node) -> Pod | None:
    """The inventory operator asks it for the node's hardware."""
    return next((pod for pod in node.other_pods if "-hardware-discovery-" in pod.name), None)


def foreign_gpu_pods(node: Node) -> list[Pod]:
    return [pod for pod in node.other_pods if pod.requests.gpu and not pod.service]


def _count(value: str) -> int:
    """Labels were once set by hand, to `true`."""
    return int(value) if value.isdecimal() and len(value) < 6 else int(value == "true")
