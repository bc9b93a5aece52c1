"""Whether a node's leases could run on the other nodes."""

from collections.abc import Iterable

from akash_ext import Cluster, Node, Pod, Resources


def homeless(node: Node, cluster: Cluster) -> list[Pod]:
    """Those of the node's pods that would find no place if all had to leave it.

    The biggest go first, each to the emptiest node, which is how the scheduler spreads them.
    """
    others = [each for each in cluster.nodes.values() if each.name != node.name and each.takes_pods]
    room = {each.name: free for each in others if (free := each.free)}
    left = []
    for pod in sorted(_staying(node.lease_pods), key=_biggest_first):
        homes = [
            each.name
            for each in others
            if each.name in room and pod.requests.fits_in(room[each.name]) and each.suits(pod)
        ]
        # A persistent volume may be on the node's own disk.
        if homes and not pod.has_volumes:
            home = max(homes, key=lambda name: _size(room[name]))
            room[home] -= pod.requests
        else:
            left.append(pod)
    return left


def waiting_for(node: Node, cluster: Cluster) -> list[Pod]:
    """The unplaced pods that the node has room for."""
    room = room_when_open(node)
    return [p for p in cluster.pending_pods if room and node.suits(p) and p.requests.fits_in(room)]


def room_when_open(node: Node) -> Resources | None:
    """A cordon can take the device plugin away, and with it the count of GPUs."""
    if node.allocatable is None:
        return None
    lost_count = node.hold.gpus if node.hold and not node.allocatable.gpu else 0
    return node.allocatable + Resources(gpu=lost_count) - node.used


def _staying(pods: Iterable[Pod]) -> list[Pod]:
    """A pod that is being deleted has its successor already, or needs none."""
    return [pod for pod in pods if not pod.deleting]


def _size(amounts: Resources) -> tuple[int, int, int]:
    return amounts.gpu, amounts.cpu, amounts.memory


def _biggest_first(pod: Pod) -> tuple[tuple[int, int, int], str]:
    return _size(pod.requests * -1), pod.uid
