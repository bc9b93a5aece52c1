"""Notifies the tenants on a node with a failed GPU that the fault is the provider's."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from akash_ext import (
    Diagnosis,
    Finding,
    Impact,
    Pod,
    PublishEvent,
    Result,
    Wake,
    format_time,
    sentences,
)
from akash_ext_gpu_health.devices import short_lease_name
from akash_ext_gpu_health.memory import WarnedService
from akash_ext_gpu_health.node_state import AGENT_SOURCES, NodeState

PROVIDER_FAULT = Diagnosis(
    cause="A GPU in the provider's machine has failed.",
    side="provider",
    next_step="Nothing in your deployment needs to change. Wait for the provider to restart the "
    "machine, or deploy with another provider.",
)
POSSIBLE_FAULT = Diagnosis(
    cause="A GPU in the provider's machine has reported an error.",
    side="unknown",
    next_step="If your workload keeps failing with GPU errors, tell the provider.",
)
_SAVE_YOUR_WORK = (
    "Save your work outside this lease: the machine will probably be restarted. Until then, "
    "an update of the deployment may find no place to start."
)
_ON_THE_CARD = Diagnosis(
    cause="A GPU that your service was given has failed.",
    side="provider",
    next_step=_SAVE_YOUR_WORK,
)
_ON_THE_NODE = Diagnosis(
    cause="A GPU has failed in the machine that runs your service.",
    side="provider",
    next_step=_SAVE_YOUR_WORK,
)
_NOT_BACK = Diagnosis(
    cause="A GPU failed in the machine that ran your service, which has not started again yet.",
    side="provider",
    next_step="Nothing in your SDL needs to change. If the service stays down, tell the provider "
    "or deploy elsewhere.",
)
_ALL_CLEAR = "The GPU fault is over, or your service no longer runs on that machine."
# Poll, because the hook is not called when a pod starts on another node.
_POLL_INTERVAL = timedelta(seconds=10)
# A service that has had no pod at all for this long has been removed from its lease.
_REPLACED_WITHIN = timedelta(minutes=1)


def tenant_findings(state: NodeState) -> Iterator[Result]:
    """Yields one finding for each lease, until the fault no longer affects any of its services.

    They are `info`, so that the admin is alerted once for the fault and not for each lease.
    """
    severe = [device for device in state.devices if device.is_severe]
    on_card = {uid for device in severe if device.card for uid in device.card.pod_uids}
    exposed = _exposed_pods(state, on_card)
    warned = state.record.warned
    for namespace, pods in exposed.items():
        warned.setdefault(namespace, {}).update({s: WarnedService(p.name) for s, p in pods.items()})
    for namespace in list(warned):
        notes = {
            service: _ON_THE_CARD if pod.uid in on_card else _ON_THE_NODE
            for service, pod in exposed.get(namespace, {}).items()
        }
        if elsewhere := warned[namespace].keys() - notes.keys():
            notes |= {each: _NOT_BACK for each in elsewhere if _is_down(state, namespace, each)}
        if not notes or namespace not in state.cluster.leases:
            del warned[namespace]
            continue
        yield _finding(state, namespace, notes)
        if elsewhere:
            yield Wake(state.now + _POLL_INTERVAL)


def _exposed_pods(state: NodeState, on_card: set[str]) -> dict[str, dict[str, Pod]]:
    """Returns a running pod by namespace and service, preferring one on the failed card."""
    exposed: dict[str, dict[str, Pod]] = defaultdict(dict)
    pods = state.node.lease_pods if state.is_broken else ()
    for pod in sorted(pods, key=lambda pod: (pod.uid in on_card, pod.name)):
        if pod.phase == "Running" and not pod.deleting:
            exposed[pod.namespace][pod.service] = pod
    return exposed


def _is_down(state: NodeState, namespace: str, service: str) -> bool:
    """Returns whether a pod of the service is unscheduled, rejected or about to be rejected."""

    def of_service(pod: Pod) -> bool:
        return (pod.namespace, pod.service) == (namespace, service) and not pod.deleting

    node, warned = state.node, state.record.warned[namespace][service]
    placed = (pod for each in state.cluster.nodes.values() for pod in each.lease_pods)
    pods = list(filter(of_service, (*placed, *state.cluster.pending_pods)))
    warned.without_pods_since = None if pods else warned.without_pods_since or state.now
    if warned.without_pods_since:
        return state.now < warned.without_pods_since + _REPLACED_WITHIN
    # Just after a reboot a GPU pod still reads Running, although the kubelet will reject it.
    has_gpus = bool(node.allocatable and node.allocatable.gpu)
    will_be_rejected = any(
        pod.node == node.name and pod.requests.gpu and not has_gpus for pod in pods
    )
    newest = max(filter(None, (pod.created_at for pod in pods)), default=state.now)
    rejected = (pod.created_at for pod in node.rejections if of_service(pod))
    is_rejected = any(at and at > newest for at in rejected)
    return will_be_rejected or is_rejected or not all(pod.admitted for pod in pods)


def _finding(state: NodeState, namespace: str, notes: dict[str, Diagnosis]) -> Finding:
    diagnosis = next(d for d in (_ON_THE_CARD, _ON_THE_NODE, _NOT_BACK) if d in notes.values())
    where = {
        _ON_THE_CARD: "runs on the failed GPU",
        _ON_THE_NODE: "runs on a node with a failed GPU",
        _NOT_BACK: "has not started again since a GPU failed on its node",
    }[diagnosis]
    needs_agent = state.is_broken and not state.record.boot.storm
    services = sorted(state.record.warned[namespace].items())
    return Finding(
        code="lease-on-faulty-node",
        title="A lease is affected by a failed GPU",
        severity="info",
        message=f"the lease {short_lease_name(state.cluster, namespace)} {where}",
        advice="See the node's own finding.",
        node=state.node.name,
        namespace=namespace,
        details={"on_card": diagnosis is _ON_THE_CARD},
        impact=Impact(lease_at_risk=diagnosis is not _ON_THE_NODE),
        sources=AGENT_SOURCES if needs_agent else ("kubernetes",),
        for_tenant=diagnosis,
        requests=tuple(_event(state, name, each.pod, notes.get(name)) for name, each in services),
    )


def _event(state: NodeState, service: str, pod: str, diagnosis: Diagnosis | None) -> PublishEvent:
    """Returns a service's Event. Without a diagnosis it says that the service has recovered."""
    event = PublishEvent(
        key=f"gpu-fault/{state.node.name}/{service}",
        reason="ProviderGpuFault",
        note=_ALL_CLEAR,
        pod=pod,
        service=service,
        warning=False,
        keep_current=True,
        afterwards=_ALL_CLEAR,
    )
    if diagnosis is None:
        return event
    note = sentences(
        diagnosis.cause,
        f"Next step: {diagnosis.next_step}",
        "The fault is the provider's, not yours.",
        "" if diagnosis is _NOT_BACK else _since(state),
    )
    return replace(event, note=note, warning=True)


def _since(state: NodeState) -> str:
    """Dates the fault: the gateway drops an Event's time, and an Event lasts up to an hour."""
    storm = state.record.boot.storm
    times = [device.began for device in state.devices if device.is_severe]
    first = min(filter(None, (*times, storm.since if storm else None)), default=None)
    return f"It was first seen at {format_time(first)}." if first else ""
