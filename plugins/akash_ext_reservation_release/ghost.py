"""Measuring the ghost: capacity that is neither in use, reserved nor on offer."""

from msgspec import Struct

from akash_ext import Cluster, Inventory, OfferedNode, ProviderStatus, Resources
from akash_ext_reservation_release.amounts import NOTHING, total, unleased

# Past this many combinations, a spare refresh is cheaper than the search.
_MOST_SUMS = 256
# For each confidential replica; twice the memory if it has GPUs.
_SIDECAR = Resources(cpu=100, memory=64 * 2**20)


class Gap(Struct, frozen=True, kw_only=True):
    """Free, less reserved, less offered. Reserving leaves it as it is; every drop raises it."""

    amounts: Resources = NOTHING
    compared: bool = True
    """False if the operator's figures are of no use, so that `amounts` lacks what is free."""
    sidecars: bool = False
    """Those of pending orders may be all of it. In case they are not, a rise gets a refresh."""

    @property
    def ghost(self) -> Resources | None:
        """`None` if it cannot be told.

        A negative amount means that a pending reservation no longer fits and was not subtracted,
        as while a lease pulls its image. That can hide a ghost of any size.
        """
        if self.sidecars:
            return NOTHING
        return self.amounts if self.compared and self.amounts == self.amounts.floored() else None

    def may_hide_a_drop(self, before: "Gap", status: ProviderStatus) -> bool:
        """Whether a reservation may have been dropped since then, although no ghost shows."""
        if self == before or self.ghost or self.compared != before.compared:
            return False
        risen = bool((self.amounts - before.amounts).floored())
        if self.ghost is not None:
            # A ghost and a reservation that was not subtracted can cancel out exactly.
            return risen and bool(status.pending)
        return risen or (self.compared and not _is_some_of_pending(NOTHING - self.amounts, status))


def measure(status: ProviderStatus, inventory: Inventory | None) -> Gap:
    counted = {node.name for node in inventory.nodes} if inventory else None
    if inventory and counted == {node.name for node in status.nodes}:
        amounts = unleased(inventory) - _accounted_for(status)
        return Gap(amounts=amounts, sidecars=bool(status.pending) and _is_only_sidecars(amounts))
    return Gap(amounts=NOTHING - _accounted_for(status), compared=False)


def on_offer(status: ProviderStatus) -> Resources:
    return total(map(_available, status.nodes))


def _accounted_for(status: ProviderStatus) -> Resources:
    """Offered or reserved. Both are after overcommit, like the requests that the operator sums."""
    return total(each.on_nodes for each in status.pending) + on_offer(status)


def _is_only_sidecars(amounts: Resources) -> bool:
    """From v0.16 a confidential order takes room for them that `pending` leaves out."""
    least = _SIDECAR * (amounts.cpu // _SIDECAR.cpu)
    extra = amounts - least
    shares = range(0, least.memory + 1, _SIDECAR.memory)
    return bool(least) and extra == Resources(memory=extra.memory) and extra.memory in shares


def _is_some_of_pending(amounts: Resources, status: ProviderStatus) -> bool:
    """Whether reservations that were not subtracted explain a negative gap to the byte."""
    sums = {NOTHING}
    for reserved in (each.on_nodes for each in status.pending):
        sums |= {more for some in sums if (more := some + reserved).fits_in(amounts)}
        if amounts in sums or len(sums) > _MOST_SUMS:
            break
    return amounts in sums


def _available(node: OfferedNode) -> Resources:
    """A count that has wrapped offers nothing."""
    amounts = {name: node.signed_available(name) or 0 for name in node.available.as_dict()}
    return Resources(**amounts).floored()


def unexplained_gpus(cluster: Cluster, status: ProviderStatus) -> int:
    """What `/status` alone can show. System pods take CPU and memory, but seldom a GPU."""
    taken = 0
    for offered in status.nodes:
        if offered.allocatable is None or offered.is_impossible("gpu"):
            return 0
        taken += offered.allocatable.gpu - offered.available.gpu
        if node := cluster.nodes.get(offered.name or ""):
            taken -= node.dead.gpu + sum(pod.requests.gpu for pod in node.other_pods)
    return max(0, taken - total(each.resources for each in (*status.active, *status.pending)).gpu)
