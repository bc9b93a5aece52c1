"""Making the inventory operator count a node's pods anew once we have deleted some.

From v0.6.9 it subtracts a whole core for each deleted pod that asked for a fraction of one, and
then sells CPU that is in use. It lists the pods again whenever the node's allocatable changes. So
the node carries a resource of ours while we delete, and loses it afterwards. Being on the node,
the mark outlasts a crash; and where we may not set it, such pods are not deleted.
"""

from collections.abc import Iterable
from datetime import timedelta

from akash_ext.facts.pods import Pod
from akash_ext.kube.api import NODES, tolerate
from akash_ext.kube.client import Kube
from akash_ext.labels import RECOUNT
from akash_ext.state.budgets import Budget

# Each time that it lists, the operator abandons a watch, and keeps what still arrives on it.
RECOUNTS = Budget(name="recount", limit=24, window=timedelta(days=1))


def upsets_the_count(pods: Iterable[Pod]) -> bool:
    return any(pod.requests.cpu % 1000 for pod in pods)


def mark(kube: Kube, node: str) -> None:
    _advertise(kube, node, "1")


def unmark(kube: Kube, node: str) -> None:
    _advertise(kube, node, None)


def _advertise(kube: Kube, node: str, amount: str | None) -> None:
    # The kubelet drops from allocatable whatever is not in capacity.
    status = {figure: {RECOUNT: amount} for figure in ("capacity", "allocatable")}
    with tolerate(404):
        kube.patch(NODES.path(name=node) + "/status", {"status": status})
