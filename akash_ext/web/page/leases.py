"""One deployment's leases, live or ended, with every service and exit that is known."""

from typing import Any

from msgspec import Struct

from akash_ext.api.facts import Exit, Lease, Pod
from akash_ext.api.findings import Diagnosis
from akash_ext.api.helpers import counted
from akash_ext.api.report import LeaseView, worst_first
from akash_ext.hooks.tracker import Tracked
from akash_ext.sources.world import World
from akash_ext.web.page.headline import Visibility

# A dseq is chosen by its owner, so any number of leases may share one.
_MAX_LEASES, _MAX_PODS = 20, 50


class Service(Struct, frozen=True):
    name: str
    exits: int
    pods: list[tuple[Pod, Diagnosis | None]]
    """Those in trouble first."""
    more_pods: int


class LeaseCard(Struct, frozen=True):
    lease: Lease
    services: list[Service]
    findings: list[Tracked]
    """Open and unconfirmed findings."""
    down_nodes: set[str]

    def runs(self, pod: Pod) -> bool:
        """Returns whether the pod is running. Its status is stale while its node is down."""
        return pod.ready and pod.phase == "Running" and pod.node not in self.down_nodes

    @property
    def state(self) -> tuple[str, str]:
        """The CSS class and the label of the lease's state."""
        if self.lease.ended_at:
            return "", "ended"
        live = [pod for pod in self.lease.pods if not pod.ended]
        served = {pod.service for pod in live}
        whole = live and all(service.name in served for service in self.services)
        if not whole or not all(map(self.runs, live)):
            return "warning", "not fully running"
        if any(each.finding.severity != "info" for each in self.findings):
            return "warning", "running, with trouble"
        if exits := sum(self.lease.exit_counts.values()):
            return "info", f"running, after {counted(exits, 'exit')}"
        return "ok", "running"

    @property
    def exits(self) -> list[tuple[Exit, bool]]:
        """The exits, newest first, each with whether its diagnosis differs from the last."""
        newest = self.lease.history[::-1]
        above = (None, *(exit.diagnosis for exit in newest))
        return [
            (exit, exit.diagnosis != previous)
            for exit, previous in zip(newest, above, strict=False)
        ]


def deployment(world: World, visibility: Visibility, dseq: str) -> dict[str, Any]:
    ids = world.lease_ids().items()
    names = sorted((str(id), name) for name, id in ids if id and str(id.dseq) == dseq)
    views = (world.lease_view(name) for _, name in names[:_MAX_LEASES])
    cards = [_card(world, visibility, view) for view in views if view]
    if not cards:
        tone, words = "warning", f"No lease {dseq} is known"
    elif visibility.outdated:
        tone, words = "warning", f"Lease {dseq}, as last seen"
    elif len(cards) > 1:
        tone, words = "", f"{len(names)} leases have the dseq {dseq}"
    else:
        tone, state = cards[0].state
        words = f"Lease {dseq}: {state}"
    return {"tone": tone, "headline": words, "cards": cards, "more": len(names) - len(cards)}


def _card(world: World, visibility: Visibility, view: LeaseView) -> LeaseCard:
    lease, restarts = view.lease, view.service_restarts()
    names = {*restarts, *(pod.service for pod in lease.pods)}
    services = []
    for name in sorted(names.union(world.services_at_end(lease.namespace))):
        pods = [pod for pod in lease.pods if pod.service == name]
        pods.sort(key=lambda pod: (pod.ended, pod.ready))
        shown = [(pod, view.pod_diagnoses.get(pod.uid)) for pod in pods[:_MAX_PODS]]
        services.append(Service(name, restarts[name], shown, len(pods) - len(shown)))
    every = (*visibility.status.tracked, *visibility.status.awaiting)
    findings = [each for each in every if each.finding.namespace == lease.namespace]
    findings.sort(key=lambda each: worst_first(each.finding))
    down = {name for name, node in world.cluster.nodes.items() if not node.ready}
    return LeaseCard(lease, services, findings, down)
