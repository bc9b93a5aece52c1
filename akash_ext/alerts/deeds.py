"""The line that says what was done about an incident, and what was not."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC

from akash_ext.alerts.availability import OBSTACLES, NodeGpus
from akash_ext.api.facts import Cluster, Node
from akash_ext.api.findings import ActionRecord, Cordon, Finding, action_name
from akash_ext.api.helpers import counted

NOTHING_DONE = "akash-ext has changed nothing."
CORDON = action_name(Cordon(reason=""), "")


def held_back(findings: Iterable[Finding], latest: Mapping[str, ActionRecord]) -> Iterator[str]:
    """Of the latest deed of each action, those that a finding still waits for. Not the cordon."""
    asked = {action for finding in findings for action in finding.actions} - {CORDON}
    for action, deed in latest.items():
        if action in asked and not deed.has_run:
            until = f" until {deed.retry_at.astimezone(UTC):%H:%M} UTC" if deed.retry_at else ""
            yield f"{deed.title} {deed.result}{until}: {deed.detail}."


def cordon_line(node: Node, sale: NodeGpus, cluster: Cluster, latest: ActionRecord | None) -> str:
    """For a node that a finding wants closed."""
    command = f"run `kubectl cordon {node.name}`"
    if node.unschedulable:
        who = f"Cordoned {node.name}" if node.held else f"A person has cordoned {node.name}"
        return f"{who}; {_are(sale.off_sale, 'free GPU')} off sale."
    if node.held:
        return f"Tainted {node.name}, but NOT cordoned, so its GPUs can still be sold: {command}."
    why = latest.detail if latest and not latest.has_run else None
    if latest and latest.has_run and not node.hold:
        return f"NOT cordoned for now: {node.name} is open so that no lease is kept waiting."
    if any(not pod.requests.gpu for pod in cluster.pods_waiting_for(node)):
        return f"NOT cordoned: a lease's pod is waiting for {node.name}, and a cordon could end it."
    return f"NOT cordoned: {command}" + (f" ({why})." if why else ".")


def sale_line(name: str, sale: NodeGpus) -> str:
    if not sale.why and not sale.total:
        return f"{name} takes leases again."
    if not sale.why:
        every = (
            f"The GPU of {name} is" if sale.total == 1 else f"All {sale.total} GPUs of {name} are"
        )
        if sale.unknown:
            return f"{every} back in Kubernetes, but what the provider offers is not known."
        return f"{every} back: {sale.on_sale} on sale, {sale.leased} leased."
    what = f"{_are(sale.off_sale, 'GPU')} still off sale" if sale.off_sale else "No lease can start"
    return f"{what} on {name}: {OBSTACLES[sale.why]}."


def _are(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'is' if count == 1 else 'are'}"
