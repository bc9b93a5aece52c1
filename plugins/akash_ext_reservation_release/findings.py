"""What the plugin says about capacity that has not come back."""

from datetime import timedelta

from msgspec.structs import replace

from akash_ext import (
    Cluster,
    Finding,
    Impact,
    RefreshInventory,
    Resources,
    restart_inventory_command,
)
from akash_ext_reservation_release.amounts import format_resources

_CAUSE = "The provider adds a dropped reservation back only at the inventory operator's next push."
_RELEASING = "Nothing to do if refresh-inventory is in actions.allow and akash-ext is not paused."
_NOT_RELEASED = (
    "No refresh has worked for 5 minutes. Add refresh-inventory to actions.allow, or run "
    "`akash-ext resume` if it is paused."
)
_UNRELEASABLE = (
    "Before provider v0.5.12 neither way of refreshing is reliable: upgrade the provider. On a "
    "newer one, check that provider.inventory_url names the operator that this provider uses."
)
# The provider drops a refused order's reservation only once the price script has exited. By then
# the leak has usually shown, and has had its own refresh.
_UNTIL_DROPPED = timedelta(seconds=0.75)


def leak_finding(
    size: Resources, requests: tuple[RefreshInventory, ...], cluster: Cluster, *, overdue: bool
) -> Finding:
    """Returns `ghost-capacity`. It is `info` while refreshes work, since spam keeps leaking."""
    return Finding(
        code="ghost-capacity",
        title="Closed orders still take up capacity",
        severity="warning" if overdue else "info",
        message=f"The provider does not offer {format_resources(size)}, "
        "which no lease or bid holds.",
        advice=f"{_NOT_RELEASED if overdue else _RELEASING} {_by_hand(cluster)}",
        impact=Impact(gpus_missing=bool(size.gpu)),
        details=size.as_dict(),
        sources=("provider", "inventory"),
        requests=requests,
    )


def unreleasable_leak(
    size: Resources, requests: tuple[RefreshInventory, ...], cluster: Cluster
) -> Finding:
    finding = leak_finding(size, requests, cluster, overdue=True)
    message = f"{finding.message} Neither annotating nor recreating a pod brings it back."
    return replace(
        finding, message=message, advice=f"{_UNRELEASABLE} {_by_hand(cluster)}", escalate=True
    )


def leak_seen_once(size: Resources, cluster: Cluster) -> Finding:
    advice = f"{_CAUSE} `akash-ext run` causes a push at once. {_by_hand(cluster)}"
    return replace(leak_finding(size, (RefreshInventory(),), cluster, overdue=True), advice=advice)


def _by_hand(cluster: Cluster) -> str:
    return f"To get the capacity back by hand, run `{restart_inventory_command(cluster)}`."


def leak_suspected(gpus: int, cluster: Cluster) -> Finding:
    return replace(
        leak_seen_once(Resources(gpu=gpus), cluster),
        advice="Either a dropped reservation was not added back, or pods outside any lease hold "
        "them. Check the operator's /v1/inventory along with /status to tell which.",
        details={"gpu": gpus},
        sources=("provider",),
    )


def reservation_dropped(requests: tuple[RefreshInventory, ...]) -> Finding:
    return Finding(
        code="reservation-dropped",
        title="The provider has dropped reservations",
        severity="info",
        message="A reservation was dropped, and the figures may hide the capacity that it took.",
        advice="A refresh gives it back, and does no harm if nothing is missing.",
        sources=("provider",),
        confirm_after=_UNTIL_DROPPED,
        requests=requests,
    )
