"""Measures leaked capacity, which is neither in use, reserved nor offered.

    leak = free by the inventory operator's count - pending reservations - available in /status

Overcommit needs no setting, because reservations and pod requests are both already scaled.
"""

from msgspec import Struct

from akash_ext import Cluster, Inventory, OfferedNode, ProviderStatus, Resources
from akash_ext_reservation_release.amounts import NOTHING, total, unleased

# Past this many combinations, a needless refresh is cheaper than the search.
_MAX_SUMS = 256
# The sidecar of each confidential replica. It takes twice the memory if the replica has GPUs.
_SIDECAR = Resources(cpu=100, memory=64 * 2**20)


class Gap(Struct, frozen=True, kw_only=True):
    """Free minus reserved minus offered. Reserving leaves it unchanged; every drop raises it."""

    amounts: Resources = NOTHING
    compared: bool = True
    """False if the inventory is unusable, so that `amounts` lacks what is free."""
    sidecars: bool = False
    """Whether pending orders' sidecars may explain the whole gap. A rise still gets a refresh."""

    @property
    def leak(self) -> Resources | None:
        """The leaked capacity, or `None` if it cannot be measured.

        A negative amount means that a pending reservation no longer fits and was not subtracted,
        as while a lease pulls its image. That can hide a leak of any size.
        """
        if self.sidecars:
            return NOTHING
        return self.amounts if self.compared and self.amounts == self.amounts.floored() else None

    def may_hide_a_drop(self, before: "Gap", status: ProviderStatus) -> bool:
        """Returns whether a reservation may have been dropped unseen since `before`."""
        if self == before or self.leak or self.compared != before.compared:
            return False
        risen = bool((self.amounts - before.amounts).floored())
        if self.leak is not None:
            # A leak and a reservation that was not subtracted can cancel out exactly.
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
    """Returns offered plus reserved. Both are after overcommit, like the inventory's figures."""
    return total(each.on_nodes for each in status.pending) + on_offer(status)


def _is_only_sidecars(amounts: Resources) -> bool:
    """Returns whether the amounts are whole sidecars, which `pending` omits from v0.16."""
    least = _SIDECAR * (amounts.cpu // _SIDECAR.cpu)
    extra = amounts - least
    shares = range(0, least.memory + 1, _SIDECAR.memory)
    return bool(least) and extra == Resources(memory=extra.memory) and extra.memory in shares


def _is_some_of_pending(amounts: Resources, status: ProviderStatus) -> bool:
    """Returns whether reservations that were not subtracted explain a negative gap exactly."""
    sums = {NOTHING}
    for reserved in (each.on_nodes for each in status.pending):
        sums |= {more for some in sums if (more := some + reserved).fits_in(amounts)}
        if amounts in sums or len(sums) > _MAX_SUMS:
            break
    return amounts in sums


def _available(node: OfferedNode) -> Resources:
    """Returns what the node offers, with 0 for a count that has wrapped."""
    amounts = {name: node.signed_available(name) or 0 for name in node.available.as_dict()}
    return Resources(**amounts).floored()


def unexplained_gpus(cluster: Cluster, status: ProviderStatus) -> int:
    """Returns the leaked GPUs by `/status` alone. System pods hide other leaks, but use no GPU."""
    taken = 0
    for offered in status.nodes:
        if offered.allocatable is None or offered.is_impossible("gpu"):
            return 0
        taken += offered.allocatable.gpu - offered.available.gpu
        if node := cluster.nodes.get(offered.name or ""):
            taken -= node.dead.gpu + sum(pod.requests.gpu for pod in node.other_pods)
    return max(0, taken - total(each.resources for each in (*status.active, *status.pending)).gpu)
