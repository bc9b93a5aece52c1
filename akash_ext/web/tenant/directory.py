"""Finding a lease by its id, at a cost that does not grow with the cluster."""

import time

from akash_ext.api.report import LeaseView
from akash_ext.sources.world import World

# Picking the newest of thousands of dead pods holds the lock that the loop needs.
_DEAD_PODS_IN_A_STORM = 200
_STORM_VIEW_SECONDS = 1


class Directory:
    """For one thread."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._namespaces: dict[tuple[str, int, int, int], tuple[str, str]] = {}
        self._indexed_leases: object = None
        self._indexed_history: object = None
        self._storms: dict[str, tuple[float, LeaseView]] = {}

    def find(self, owner: str, dseq: int, gseq: int, oseq: int) -> tuple[str, str] | None:
        """Its namespace and its provider."""
        self._index_if_changed()
        return self._namespaces.get((owner, dseq, gseq, oseq))

    def view(self, namespace: str) -> LeaseView | None:
        until, view = self._storms.get(namespace, (0.0, None))
        if time.monotonic() < until:
            return view
        self._storms.pop(namespace, None)
        view = self._world.lease_view(namespace)
        if view and view.lease.dead_pods > _DEAD_PODS_IN_A_STORM:
            self._storms[namespace] = time.monotonic() + _STORM_VIEW_SECONDS, view
        return view

    def _index_if_changed(self) -> None:
        # Each is replaced by a new object: one when a lease comes or goes, one on loading state.
        leases, history = self._world.cluster.leases, self._world.leases.history
        if leases is not self._indexed_leases or history is not self._indexed_history:
            self._indexed_leases, self._indexed_history = leases, history
            self._namespaces = {
                (id.owner, id.dseq, id.gseq, id.oseq): (namespace, id.provider)
                for namespace, id in self._world.lease_ids().items()
                if id
            }
            self._storms.clear()
