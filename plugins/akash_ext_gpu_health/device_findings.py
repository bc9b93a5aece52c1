"""One finding for each device that something is known against."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from akash_ext import Finding, Result, Wake
from akash_ext_gpu_health.case import FROM_THE_AGENT, Case
from akash_ext_gpu_health.devices import Device
from akash_ext_gpu_health.signs import ABSENT, CONDITION, Sign
from akash_ext_gpu_health.tenants import POSSIBLE_FAULT, PROVIDER_FAULT
from akash_ext_gpu_health.wording import moment, sentences

BUG_REPORT = (
    "Run nvidia-bug-report.sh on the node before rebooting: the evidence goes with the boot."
)
_NOTICE_LASTS = timedelta(hours=24)
_SIGNS_SHOWN = 4


def device_findings(case: Case) -> Iterator[Result]:
    for device in case.devices:
        if device.is_faulty:
            yield _fault(case, device)
        else:
            yield from _notice(case, device)


def _fault(case: Case, device: Device) -> Finding:
    message, grave = _message(case, device, device.signs), device.is_grave
    details = _details(device, device.signs)
    if case.node.name:
        on_card = case.lease_names(set(device.episode.namespaces))
        details |= {**case.lease_details, "leases_on_card": on_card, "gpus_unsellable": grave}
        details["pods_on_card"] = list(device.episode.pods)
    only_conditions = all(sign.kind == CONDITION for sign in device.signs)
    return Finding(
        code="gpu-fault",
        severity="critical" if grave else "warning",
        message=message,
        advice=_advice(case, device),
        node=case.node.name,
        # A fault of the next boot is another fault, to which a person's lift does not apply.
        key="@".join(filter(None, (device.pci, case.record.boots.name))) or None,
        details=details,
        sources=("kubernetes",) if only_conditions else FROM_THE_AGENT,
        for_tenant=PROVIDER_FAULT if grave else POSSIBLE_FAULT,
        requests=case.containment(message, device.episode.owners) if grave else (),
    )


def _advice(case: Case, device: Device) -> str:
    worst, amd = device.signs[0], device.card and device.card.vendor == "amd"
    if not case.node.name:
        return sentences(_evidence_advice(worst, bool(amd)), worst.advice)
    if device.is_grave:
        outlook = f"The fault ends with the next boot, or with {case.clear_command}."
    elif worst.from_earlier_boot:
        outlook = f"A reboot has not ended it; {case.clear_command} does."
    else:
        outlook = (
            "A workload can provoke this, so the node stays open unless a probe confirms it. "
            f"If the card works, run {case.clear_command}."
        )
    return sentences(_evidence_advice(worst, bool(amd)), worst.advice, outlook, case.lease_advice)


def _evidence_advice(worst: Sign, amd: bool) -> str:
    if amd or worst.kind in ("reset-failed", "memory-fault"):
        return "Save the kernel log before rebooting."
    if worst.kind == "off-bus":
        return f"{BUG_REPORT} For an AMD card, save the kernel log."
    return "" if worst.kind == ABSENT and worst.from_earlier_boot else BUG_REPORT


def _notice(case: Case, device: Device) -> Iterator[Result]:
    signs = []
    for sign in device.signs:
        # A saved log is read for all that it holds.
        ends = sign.last_at + _NOTICE_LASTS if sign.last_at and case.node.name else None
        if ends is None or ends > case.now:
            signs.append(sign)
            yield from [Wake(ends)] if ends else ()
    if signs:
        yield Finding(
            code="gpu-notice",
            severity="warning" if signs[0].fault_class == "warn" else "info",
            message=_message(case, device, signs),
            advice=signs[0].advice,
            node=case.node.name,
            key=device.pci or None,
            details=_details(device, signs),
            sources=FROM_THE_AGENT,
        )


def _message(case: Case, device: Device, signs: Sequence[Sign]) -> str:
    # The driver follows Xid 79 with a line that says the same.
    texts = list(dict.fromkeys(sign.text for sign in signs))
    texts = [text for text in texts if not any(other.endswith(f", {text}") for other in texts)]
    if len(texts) > _SIGNS_SHOWN:
        texts[_SIGNS_SHOWN:] = [f"and {len(texts) - _SIGNS_SHOWN} more"]
    subject = " on ".join(filter(None, (device.name, case.node.name)))
    if signs[0].kind == CONDITION:
        subject = case.node.name or subject
    confirmed = ", confirmed by a probe" if signs[0].is_grave and signs[0].confirmed else ""
    return f"{subject}: {'; '.join([texts[0] + confirmed, *texts[1:]])}"


def _details(device: Device, signs: Sequence[Sign]) -> dict[str, Any]:
    first = min((sign.first_at for sign in signs if sign.first_at), default=None)
    optional = {
        "sxids": _codes(signs, "sxid"),
        "conditions": sorted(str(sign.code) for sign in signs if sign.kind == CONDITION),
        "uuid": device.uuid,
        "first_at": first and moment(first),
    }
    return {
        "pci": device.pci or None,
        "xids": _codes(signs, "xid"),
        "class": signs[0].fault_class,
        **{name: value for name, value in optional.items() if value},
    }


def _codes(signs: Sequence[Sign], kind: str) -> list[int]:
    return sorted(s.code for s in signs if s.kind == kind and isinstance(s.code, int))
