"""Warnings from the cards' telemetry: throttling and degraded links. None of them cordons."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Finding, GpuTelemetry, Impact, Result, Wake, listed, sentences
from akash_ext_gpu_health.memory import Sign, Slot
from akash_ext_gpu_health.node_state import AGENT_SOURCES, NodeState

# A slowdown counts once this many of the agent's last 10 samples show it.
_LASTING_SAMPLES = 6
_SLOWDOWNS = {
    "hw-power-brake": "the power supply's brake signal",
    "hw-thermal": "its overheating protection",
    "hw-slowdown": "a hardware slowdown",
    "sw-thermal": "its temperature limit",
}
# A healthy card under full load can sit at its temperature limit.
_NORMAL_UNDER_LOAD = "sw-thermal"

# Replays for each lane and minute, as DCGM allows them. Each generation doubles the bit rate.
_GEN3_REPLAYS = 0.48
_NVLINK_ERRORS_PER_MINUTE = 1
_PCIE_WIDTH, _PCIE_REPLAYS = "pcie-width", "pcie-replays"
_NVLINKS, _NVLINK_ERRORS = "nvlinks", "nvlink-errors"

# Slowdowns and errors stop whenever the load does, which shows no fix. So their warnings expire.
_LAPSES_AFTER, _RENEWED_EVERY = timedelta(hours=24), timedelta(hours=1)
# NVLinks come up some minutes after a boot.
_LINK_GRACE = timedelta(minutes=20)


def early_warnings(state: NodeState) -> Iterator[Result]:
    """Yields the warnings, and updates the node's record. Without telemetry they stay as is."""
    slots, report = state.record.slots, state.report
    # A lost card takes its neighbours' NVLinks down with it.
    for card in report.cards if report and not (report.silent or state.is_broken) else ():
        if card.telemetry:
            if card.pci not in slots or (card.uuid and card.uuid != slots[card.pci].uuid):
                slots[card.pci] = Slot(uuid=card.uuid)
            _note_widths(slots[card.pci], card.telemetry)
            _note_load_signs(slots[card.pci], card.telemetry, state.now)
    for pci, slot in slots.items():
        slot.signs = {k: s for k, s in slot.signs.items() if not s.until or s.until > state.now}
        yield from (Wake(sign.until) for sign in slot.signs.values() if sign.until)
        if slowdowns := {k: sign for k, sign in slot.signs.items() if k in _SLOWDOWNS}:
            yield _throttled(state, pci, slowdowns)
        if links := {k: sign for k, sign in slot.signs.items() if k not in _SLOWDOWNS}:
            yield _link_degraded(state, pci, links)


def _note_widths(slot: Slot, seen: GpuTelemetry) -> None:
    """Compares link widths with this card's best in this slot, since risers can be narrow."""
    if width := seen.pcie_width:
        if width >= slot.pcie_width:
            slot.pcie_width = width
            slot.signs.pop(_PCIE_WIDTH, None)
        elif not seen.is_idle:  # an idle card may narrow its link to save power
            slot.signs[_PCIE_WIDTH] = Sign(f"its PCIe link is x{width}, and was x{slot.pcie_width}")
    if (links := seen.nvlinks_up) is not None:
        if links >= slot.nvlinks:
            slot.nvlinks = links
            slot.signs.pop(_NVLINKS, None)
        else:
            slot.signs[_NVLINKS] = Sign(f"only {links} of its {slot.nvlinks} NVLinks are up")


def _note_load_signs(slot: Slot, seen: GpuTelemetry, now: datetime) -> None:
    found = {
        why: text
        for why, text in _SLOWDOWNS.items()
        if seen.slowdowns.get(why, 0) >= _LASTING_SAMPLES
    }
    allowed = _GEN3_REPLAYS * 2 ** max((seen.pcie_generation or 5) - 3, 0) * (slot.pcie_width or 16)
    if (rate := seen.pcie_replays_per_minute or 0) > allowed:
        found[_PCIE_REPLAYS] = f"its PCIe link has had {rate:,.0f} replays a minute"
    if (rate := seen.nvlink_errors_per_minute or 0) > _NVLINK_ERRORS_PER_MINUTE:
        found[_NVLINK_ERRORS] = f"its NVLinks have had {rate:,.1f} errors a minute"
    until = now + _LAPSES_AFTER
    for key, text in found.items():
        # Renew seldom, because each change is a write to the stored state.
        known = slot.signs.get(key)
        if not (known and known.until and abs(until - known.until) < _RENEWED_EVERY):
            slot.signs[key] = Sign(text, until)


def _throttled(state: NodeState, pci: str, signs: dict[str, Sign]) -> Finding:
    is_normal = signs.keys() == {_NORMAL_UNDER_LOAD}
    # The driver sets hw-slowdown along with either of its specific causes.
    specific = signs.keys() & {"hw-power-brake", "hw-thermal"}
    causes = [sign.text for key, sign in signs.items() if key != "hw-slowdown" or not specific]
    return Finding(
        code="gpu-throttled",
        title="A GPU is being slowed down",
        severity="info" if is_normal else "warning",
        message=f"GPU {pci} on {state.node.name} has been slowed down for minutes by "
        f"{listed(causes)}",
        advice=sentences(
            "Full load can cause this in a healthy card; better airflow would make it faster."
            if is_normal
            else "Check the node's fans, airflow, power supplies and the card's power cables.",
            f"`nvidia-smi -i {pci}.0 -q -d PERFORMANCE,TEMPERATURE` shows its state now.",
            "This lapses a day after the last slowdown.",
        ),
        node=state.node.name,
        key=pci,
        details={"pci": pci, "reasons": sorted(signs)},
        impact=Impact(gpu_fault=False, expires=True),
        sources=AGENT_SOURCES,
    )


def _link_degraded(state: NodeState, pci: str, signs: dict[str, Sign]) -> Finding:
    pcie = (
        f"When the node is next empty, reseat the card and its riser. `lspci -vvs {pci}.0` shows "
        "the link under LnkSta."
    )
    nvlink = (
        f"`nvidia-smi nvlink -i {pci}.0 --status` lists the links. Reboot when the node is next "
        "empty; if it comes back, have the bridge or the board checked."
    )
    return Finding(
        code="gpu-link-degraded",
        title="A GPU's link is degraded",
        severity="warning",
        message=f"GPU {pci} on {state.node.name}: {'; '.join(s.text for s in signs.values())}",
        advice=sentences(
            pcie if signs.keys() & {_PCIE_WIDTH, _PCIE_REPLAYS} else "",
            nvlink if signs.keys() & {_NVLINKS, _NVLINK_ERRORS} else "",
            f"If you have changed the hardware on purpose, run {state.clear_command}.",
        ),
        node=state.node.name,
        key=pci,
        details={"pci": pci, "reasons": sorted(signs)},
        impact=Impact(gpu_fault=False, expires=any(sign.until for sign in signs.values())),
        alert_after=_LINK_GRACE,
        sources=AGENT_SOURCES,
    )
