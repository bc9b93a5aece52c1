"""What a node's labels and pods say about its GPUs."""

import re

from akash_ext import Node, Pod

AKASH = "akash.network"
_DEVICE_PLUGIN = re.compile(r"(nvidia|nvdp|amd|gpu).*device-plugin|amdgpu-dp")
# The nvdp chart gives these other DaemonSets the device plugin's name and labels.
_NOT_THE_PLUGIN = re.compile(r"feature-discovery|mps-control|validator|labeller")


def advertised(node: Node) -> int:
    """Returns the allocatable GPUs under any resource name, shared ones and MIG slices included."""
    return (node.allocatable.gpu if node.allocatable else 0) + sum(node.other_gpus.values())


def registered(node: Node) -> int:
    """Returns the GPUs that the kubelet knows of, healthy or not."""
    return node.gpu_evidence.get("kubelet", 0)


def labelled_cards(node: Node) -> int:
    """Returns the number of cards according to Akash's model labels."""
    return node.gpu_evidence.get("akash-labels", 0)


def physical_cards(node: Node) -> int:
    """Returns the cards on the bus according to the agent or GFD; 0 if neither says."""
    if node.agent and node.agent.cards:
        return sum(card.presence == "present" for card in node.agent.cards)
    # With this strategy GFD counts slices.
    slices = node.labels.get("nvidia.com/mig.strategy") == "single"
    return 0 if slices else node.gpu_evidence.get("gfd", 0)


def device_plugin_pod(node: Node) -> Pod | None:
    pods = (
        pod
        for pod in node.other_pods
        if _DEVICE_PLUGIN.search(f"{pod.app} {pod.controller_name or pod.name}")
        and not _NOT_THE_PLUGIN.search(pod.controller_name or pod.name)
    )
    return min(pods, key=lambda pod: (pod.deleting, pod.name), default=None)


def discovery_pod(node: Node) -> Pod | None:
    """Returns the pod that the inventory operator asks for the node's hardware."""
    return next((pod for pod in node.other_pods if "-hardware-discovery-" in pod.name), None)


def foreign_gpu_pods(node: Node) -> list[Pod]:
    return [pod for pod in node.other_pods if pod.requests.gpu and not pod.service]
