"""One finding for each device that has symptoms."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from akash_ext import Finding, Impact, Result, Wake, format_time, listed, sentences
from akash_ext_gpu_health.devices import Device
from akash_ext_gpu_health.node_state import AGENT_SOURCES, LEASES_NAMED, NodeState
from akash_ext_gpu_health.recurrence import recurrence
from akash_ext_gpu_health.symptoms import ABSENT, BIND_FAILED, CONDITION, FABRIC, Symptom
from akash_ext_gpu_health.tenants import POSSIBLE_FAULT, PROVIDER_FAULT

_NOTICE_LIFETIME = timedelta(hours=24)
# A boot's first probe comes before the fabric manager is up, and the next one 5 minutes later.
_FABRIC_STARTS = timedelta(minutes=10)
# At a boot or an upgrade, the agent can be there before the driver.
DRIVER_LOADS = timedelta(minutes=15)
_PROBES_DECIDE = timedelta(minutes=25)
_SYMPTOMS_SHOWN = 4


def device_findings(state: NodeState) -> Iterator[Result]:
    for device in state.devices:
        if device.is_faulty:
            yield _fault(state, device)
        else:
            yield from _notice(state, device)


def _fault(state: NodeState, device: Device) -> Finding:
    message, severe = _message(state, device, device.symptoms), device.is_severe
    details = _details(state, device, device.symptoms)
    if state.node.name:
        on_card = state.lease_ids(set(device.episode.namespaces))
        unsellable = severe and (state.node.held or not state.lacks_probes)
        details |= {**state.lease_details, "leases_on_card": on_card, "gpus_unsellable": unsellable}
        details["pods_on_card"] = list(device.episode.pods)
    history = sentences(recurrence(state.record, device), _affected_leases(device))
    only_conditions = all(symptom.kind == CONDITION for symptom in device.symptoms)
    # A workload can provoke these, and a good probe ends them.
    may_pass = state.report and state.report.probe == "ok" and not severe
    may_pass = may_pass and device.symptoms[0].fault_class == "confirm"
    owners = device.episode.owners
    if device.only_asks_for_recovery and device.symptoms[0].fault_class == "reboot":
        # The driver logs a reboot request for every card, whichever workload has provoked it.
        owners = sorted({*owners, *state.record.boot.users.values()})
    return Finding(
        code="gpu-fault",
        title="A GPU has failed" if severe else "A GPU may have failed",
        severity="critical" if severe else "warning",
        message=f"{message}. {history}" if history else message,
        advice=_advice(state, device),
        node=state.node.name,
        # The key includes the boot, so a manual uncordon does not carry over to the next boot's
        # fault.
        key="@".join(filter(None, (device.pci, state.record.boots.name))) or None,
        details=details,
        impact=Impact(
            gpu_fault=True,
            since=device.began,
            pods_on_card=tuple(device.episode.pods),
            needs_replacement=device.symptoms[0].fault_class == "repair",
        ),
        sources=("kubernetes",) if only_conditions else AGENT_SOURCES,
        alert_after=_PROBES_DECIDE if may_pass else timedelta(0),
        for_tenant=PROVIDER_FAULT if severe else POSSIBLE_FAULT,
        requests=state.containment(message, owners) if severe else (),
    )


def _affected_leases(device: Device) -> str:
    if not (leases := sorted(device.episode.leases.values())):
        return ""
    noun = "Lease" if len(leases) == 1 else "Leases"
    return f"{noun} {listed(leases, LEASES_NAMED)} had the card."


def _advice(state: NodeState, device: Device) -> str:
    worst, amd = device.symptoms[0], device.card and device.card.vendor == "amd"
    # An unsuitable driver causes other errors too, which no reboot fixes.
    refusal = next((each for each in device.symptoms if each.kind == BIND_FAILED), None)
    if refusal and worst.kind in (BIND_FAILED, "init-failed"):
        ending = f"If it is not meant for rent, run {state.clear_command}."
        return sentences(refusal.advice, ending if state.node.name else "")
    evidence = _evidence_advice(worst, bool(amd), state.bug_report_advice)
    if not state.node.name:
        return sentences(evidence, worst.advice)
    if device.depends_on_probes:
        outlook = f"The fault ends with a good probe, the next boot, or {state.clear_command}."
    elif device.is_severe:
        outlook = f"The fault ends with the next boot, or with {state.clear_command}."
    elif worst.from_earlier_boot:
        outlook = f"A reboot has not ended it; {state.clear_command} does."
    else:
        outlook = (
            "A workload can provoke this, so the node is not cordoned unless a probe confirms it. "
            f"If the card works, run {state.clear_command}."
        )
    return sentences(evidence, worst.advice, outlook, state.lease_advice)


def _evidence_advice(worst: Symptom, amd: bool, bug_report: str) -> str:
    if amd or worst.kind in ("reset-failed", "memory-fault"):
        return "Save the kernel log before rebooting."
    if worst.kind == "off-bus":
        return f"{bug_report} For an AMD card, save the kernel log."
    return "" if worst.kind == ABSENT and worst.from_earlier_boot else bug_report


def _notice(state: NodeState, device: Device) -> Iterator[Result]:
    symptoms = []
    for symptom in device.symptoms:
        # In a saved log, which has no node name, notices never expire.
        ends = symptom.last_at + _NOTICE_LIFETIME if symptom.last_at and state.node.name else None
        if ends is None or ends > state.now:
            symptoms.append(symptom)
            if ends:
                yield Wake(ends)
    may_pass = state.node.name and all(symptom.kind == FABRIC for symptom in symptoms)
    is_starting = all(symptom.kind == "probe-error" for symptom in symptoms)
    if symptoms:
        yield Finding(
            code="gpu-notice",
            title="The GPU driver has reported a problem",
            severity="warning" if symptoms[0].fault_class == "warn" else "info",
            message=_message(state, device, symptoms),
            advice=symptoms[0].advice,
            node=state.node.name,
            key=device.pci or None,
            details=_details(state, device, symptoms),
            impact=Impact(expires=any(symptom.logged for symptom in symptoms)),
            sources=AGENT_SOURCES,
            alert_after=DRIVER_LOADS if is_starting else timedelta(0),
            confirm_after=_FABRIC_STARTS if may_pass else timedelta(0),
        )


def _message(state: NodeState, device: Device, symptoms: Sequence[Symptom]) -> str:
    # Drop duplicates: the driver follows Xid 79 with a line that says the same.
    texts = list(dict.fromkeys(symptom.text for symptom in symptoms))
    texts = [text for text in texts if not any(other.endswith(f", {text}") for other in texts)]
    if len(texts) > _SYMPTOMS_SHOWN:
        texts[_SYMPTOMS_SHOWN:] = [f"and {len(texts) - _SYMPTOMS_SHOWN} more"]
    subject = " on ".join(filter(None, (device.name, state.node.name)))
    if symptoms[0].kind == CONDITION:
        subject = state.node.name or subject
    confirmed = ", confirmed by a probe" if symptoms[0].is_severe and symptoms[0].confirmed else ""
    return ": ".join(filter(None, (subject, "; ".join([texts[0] + confirmed, *texts[1:]]))))


def _details(state: NodeState, device: Device, symptoms: Sequence[Symptom]) -> dict[str, Any]:
    first = min((symptom.first_at for symptom in symptoms if symptom.first_at), default=None)
    optional = {
        "sxids": _codes(symptoms, "sxid", "fabric-failed"),
        "earlier_xids": _codes(symptoms, "earlier-xid"),
        "conditions": sorted(
            str(symptom.code) for symptom in symptoms if symptom.kind == CONDITION
        ),
        "uuid": device.uuid,
        "model": device.card and device.card.model,
        "serial": device.card and device.card.serial,
        "driver": state.report and state.report.driver,
        "first_at": first and format_time(first),
    }
    return {
        "pci": device.pci or None,
        "xids": _codes(symptoms, "xid"),
        "class": symptoms[0].fault_class,
        **{name: value for name, value in optional.items() if value},
    }


def _codes(symptoms: Sequence[Symptom], *kinds: str) -> list[int]:
    return sorted({s.code for s in symptoms if s.kind in kinds and isinstance(s.code, int)})
