"""Whether a node's pods would fit on the other nodes."""

from bisect import insort
from collections.abc import Iterable

from akash_ext import Cluster, Node, Pod, Resources


def homeless(node: Node, cluster: Cluster) -> list[Pod]:
    """Those of the node's pods that would find no place if all had to leave it.

    The biggest go first, each to the emptiest node, which is how the scheduler spreads them.
    """
    others = (each for each in cluster.nodes.values() if each.name != node.name and each.takes_pods)
    rooms = sorted(((free, each) for each in others if (free := each.free)), key=_emptiest_first)
    left = []
    for pod in sorted(_staying(node.lease_pods), key=_biggest_first):
        home = next((r for r in rooms if pod.requests.fits_in(r[0]) and r[1].suits(pod)), None)
        # A persistent volume may be on the node's own disk.
        if home and not pod.has_volumes:
            rooms.remove(home)
            insort(rooms, (home[0] - pod.requests, home[1]), key=_emptiest_first)
        else:
            left.append(pod)
    return left


def _emptiest_first(room: tuple[Resources, Node]) -> tuple[int, int, int, str]:
    free, node = room
    return -free.gpu, -free.cpu, -free.memory, node.name or ""


def _staying(pods: Iterable[Pod]) -> list[Pod]:
    """A pod that is being deleted has its successor already, or needs none."""
    return [pod for pod in pods if not pod.deleting]


def _size(amounts: Resources) -> tuple[int, int, int]:
    return amounts.gpu, amounts.cpu, amounts.memory


def _biggest_first(pod: Pod) -> tuple[tuple[int, int, int], str]:
    return _size(pod.requests * -1), pod.uid
