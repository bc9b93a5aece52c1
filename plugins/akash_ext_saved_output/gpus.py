"""Cards that exist, going by one block, and are not for sale, going by another."""

import re
from collections.abc import Iterator

from akash_ext import Cluster, Finding, LoggedError, Paste

_ASK_KUBERNETES = "kubectl describe nodes | grep -E '^Name:|nvidia.com/gpu'"


def is_withdrawal(error: LoggedError) -> bool:
    return error.program == "device plugin" and "unhealthy" in error.text


def withdrawn_cards(paste: Paste) -> Iterator[Finding]:
    xids: dict[str | None, set[str]] = {}
    for error in filter(is_withdrawal, paste.errors):
        xids.setdefault(error.subject, set()).update(re.findall(r"Xid=(\d+)", error.text))
    for card, codes in xids.items():
        after = f" after Xid {', '.join(sorted(codes))}" if codes else ""
        yield Finding(
            code="gpus-withdrawn",
            severity="warning",
            key=card,
            message=f"The device plugin has marked {card or 'its cards'} unhealthy{after}. "
            "It offers such a card again only when it is restarted.",
            advice="See on the node whether the card is broken: dmesg | akash-ext check -. "
            "If it is sound, restart the device plugin's pod.",
            details={"uuid": card, "xids": sorted(codes)},
            sources=(),
        )


def cards_not_on_offer(cluster: Cluster) -> Iterator[Finding]:
    """`nvidia-smi` does not name its node, so it is held against the one that has the most."""
    nameless = cluster.nodes.get("")
    # A kernel log names cards too, but those may since have gone.
    seen = (
        nameless.agent.cards if nameless and nameless.agent and nameless.agent.probe == "ok" else ()
    )
    # All that was listed without an address is one card, and may be any of the others.
    cards = sum(bool(card.pci) for card in seen) or len(seen)
    if not cards or any(finding.impact.gpus_missing for finding in cluster.findings):
        return
    offered = cluster.status.nodes if cluster.status else ()
    counted = cluster.inventory.nodes if cluster.inventory else ()
    sides = {
        "Kubernetes has": [
            n.allocatable.gpu for n in cluster.nodes.values() if n.allocatable is not None
        ],
        "the provider offers": [n.allocatable.gpu for n in offered if n.allocatable is not None],
        "the inventory operator counts": [n.allocatable.gpu for n in counted],
    }
    short = (
        (side, max(counts)) for side, counts in sides.items() if counts and max(counts) < cards
    )
    side, most = next(short, (None, 0))
    if not side:
        return
    advice = "Read the device plugin's log, and check that containerd has the nvidia runtime."
    if side != "Kubernetes has":
        advice = (
            f"See whether Kubernetes has them: {_ASK_KUBERNETES}. If not, read the device plugin's "
            "log. If so, the inventory operator counted too early: kubectl -n "
            f"{cluster.provider_namespace} rollout restart deployment/{cluster.inventory_name}"
        )
    yield Finding(
        code="gpus-not-allocatable",
        severity="warning",
        message=f"nvidia-smi shows {cards} GPU{'s' * (cards != 1)}, but {side} "
        f"{f'at most {most}' if most else 'none'} on any node in this input.",
        advice=advice,
        details={"cause": "unknown", "expected": cards, "allocatable": most},
        sources=(),
    )
