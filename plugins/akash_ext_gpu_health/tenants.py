"""Telling the tenants on a broken node that the fault is not theirs."""

from collections import defaultdict
from collections.abc import Iterator

from akash_ext import Diagnosis, Finding, Pod, PublishEvent
from akash_ext_gpu_health.node_state import FROM_THE_AGENT, NodeState
from akash_ext_gpu_health.wording import moment, sentences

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
_BE_READY = (
    "Save your work outside this lease: the machine will probably be restarted. Until then, "
    "an update of the deployment may find no place to start."
)
_ON_THE_CARD = Diagnosis(
    cause="A GPU that your service was given has failed.", side="provider", next_step=_BE_READY
)
_ON_THE_NODE = Diagnosis(
    cause="A GPU has failed in the machine that runs your service.",
    side="provider",
    next_step=_BE_READY,
)


def tenant_findings(state: NodeState) -> Iterator[Finding]:
    """They are `info`, so that the operator is called once for the fault and not for each lease."""
    if not state.is_broken:
        return
    by_lease: dict[str, list[Pod]] = defaultdict(list)
    for pod in sorted(state.node.lease_pods, key=lambda pod: pod.name):
        if pod.phase == "Running" and not pod.deleting and pod.namespace in state.cluster.leases:
            by_lease[pod.namespace].append(pod)
    grave = [device for device in state.devices if device.is_grave]
    users = {uid for device in grave if device.card for uid in device.card.pod_uids}
    for namespace, pods in by_lease.items():
        on_card = any(pod.uid in users for pod in pods)
        # One Event a service, about a pod on the card if there is one.
        by_service = {pod.service: pod for pod in sorted(pods, key=lambda pod: pod.uid in users)}
        where = "the failed GPU" if on_card else "a node with a failed GPU"
        yield Finding(
            code="lease-on-faulty-node",
            severity="info",
            message=f"the lease {state.lease_name(namespace)} runs on {where}",
            advice="See the node's own finding.",
            node=state.node.name,
            namespace=namespace,
            details={"on_card": on_card},
            sources=("kubernetes",) if state.record.boot.storm else FROM_THE_AGENT,
            for_tenant=_ON_THE_CARD if on_card else _ON_THE_NODE,
            requests=tuple(_event(state, pod, pod.uid in users) for pod in by_service.values()),
        )


def _event(state: NodeState, pod: Pod, on_card: bool) -> PublishEvent:
    told = _ON_THE_CARD if on_card else _ON_THE_NODE
    return PublishEvent(
        key=f"gpu-fault/{state.node.name}/{state.record.boots.name}/{pod.service}",
        reason="ProviderGpuFault",
        note=sentences(
            told.cause, _since(state), "The fault is the provider's, not yours.", told.next_step
        ),
        pod=pod.name,
        service=pod.service,
        keep_current=True,
        afterwards="The GPU fault is over, or your service no longer runs on that machine.",
    )


def _since(state: NodeState) -> str:
    """The gateway drops an Event's time, and the Event outlives the fault by up to an hour."""
    storm = state.record.boot.storm
    times = [
        symptom.first_at
        for device in state.devices
        for symptom in device.symptoms
        if symptom.is_grave
    ]
    first = min(filter(None, (*times, storm.since if storm else None)), default=None)
    return f"It was first seen at {moment(first)}." if first else ""
