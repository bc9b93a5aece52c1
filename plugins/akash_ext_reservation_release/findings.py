"""What the plugin says about capacity that has not come back."""

from datetime import timedelta

from msgspec.structs import replace

from akash_ext import Finding, RefreshInventory, Resources
from akash_ext_reservation_release.amounts import format_resources

_CAUSE = "The provider adds a dropped reservation back only at the inventory operator's next push."
_NOT_RELEASED = (
    "No refresh has worked for 5 minutes. Check that refresh-inventory is in actions.allow, that "
    "akash-ext is not paused, and the log for failed actions. Before provider v0.5.12 no refresh "
    "is reliable: upgrade."
)
_UNRELEASABLE = (
    "Before provider v0.5.12 neither way of refreshing is reliable: upgrade the provider. Until "
    "then, restarting the inventory operator gives the capacity back. On a newer provider, check "
    "that provider.inventory_url names the operator that this provider uses."
)
# The provider drops a refused order's reservation only once the price script has exited. By then
# the leak has usually shown, and has had its own refresh.
_UNTIL_DROPPED = timedelta(seconds=0.75)


def leak_finding(
    size: Resources, requests: tuple[RefreshInventory, ...], *, overdue: bool
) -> Finding:
    """Returns `ghost-capacity`. It is `info` while refreshes work, since spam keeps leaking."""
    return Finding(
        code="ghost-capacity",
        severity="warning" if overdue else "info",
        message=f"The provider does not offer {format_resources(size)}, "
        "which no lease or bid holds.",
        advice=_NOT_RELEASED if overdue else f"{_CAUSE} A refresh brings that about.",
        details=size.as_dict(),
        sources=("provider", "inventory"),
        requests=requests,
    )


def unreleasable_leak(size: Resources, requests: tuple[RefreshInventory, ...]) -> Finding:
    finding = leak_finding(size, requests, overdue=True)
    message = f"{finding.message} Neither annotating nor recreating a pod brings it back."
    return replace(finding, message=message, advice=_UNRELEASABLE, escalate=True)


def leak_seen_once(size: Resources) -> Finding:
    advice = f"{_CAUSE} akash-ext run brings that about; so does any pod that starts or ends."
    return replace(leak_finding(size, (RefreshInventory(),), overdue=True), advice=advice)


def leak_suspected(gpus: int) -> Finding:
    return replace(
        leak_seen_once(Resources(gpu=gpus)),
        advice="Either a dropped reservation was not added back, or pods outside any lease hold "
        "them. Check the operator's /v1/inventory along with /status to tell which.",
        details={"gpu": gpus},
        sources=("provider",),
    )


def reservation_dropped(requests: tuple[RefreshInventory, ...]) -> Finding:
    return Finding(
        code="reservation-dropped",
        severity="info",
        message="A reservation was dropped, and the figures may hide the capacity that it took.",
        advice="A refresh gives it back, and does no harm if nothing is missing.",
        sources=("provider",),
        confirm_after=_UNTIL_DROPPED,
        requests=requests,
    )
