"""What the kernel's events are taken to mean, other than Xids, and what cures each."""

from collections.abc import Mapping

from akash_ext import GpuEvent
from akash_ext_gpu_health.nvml_errors import UPGRADED, error_meaning
from akash_ext_gpu_health.xid_table import ADVICE, Meaning, XidOverride, xid_meaning

_NO_HOST_MEMORY = 0x51
_KINDS = {
    "off-bus": Meaning("reboot", "the GPU has fallen off the bus"),
    "init-failed": Meaning("reset", "the driver could not start the card", ADVICE["reboot"]),
    "hang": Meaning("application", "a job ran for too long"),
    "reset-failed": Meaning("reset", "the driver could not reset the card", ADVICE["reboot"]),
    "reset-succeeded": Meaning("info", "the driver has reset the card or one of its queues"),
    "memory-fault": Meaning("reset", "an uncorrectable memory error", "Reboot the node."),
}
_STARVED = Meaning(
    "confirm",
    "the driver had too little host memory to start the card",
    "Free memory on the node, and run nvidia-persistenced so that the card stays started.",
)
_SWITCH = {
    True: Meaning("reboot", "a fatal NVSwitch error", "Reboot the node."),
    False: Meaning("info", "an NVSwitch error that is not fatal"),
    None: Meaning("warn", "an NVSwitch error"),
}

_RESEAT = "If it comes back, reseat the card and its riser, or lower the slot's PCIe generation."
_IS_IT_DEAD = f"`nvidia-smi` shows whether the card still answers; if not, reboot. {_RESEAT}"
# A workload's own traffic may draw such an error, so only a probe can make it a reason to cordon.
_LINK = {
    True: Meaning("confirm", "a fatal error on its PCIe link", _IS_IT_DEAD),
    None: Meaning("confirm", "a PCIe error that the kernel could not recover from", _IS_IT_DEAD),
    False: Meaning("warn", "a PCIe error that was not corrected, and not fatal", _IS_IT_DEAD),
}
_MORE_ADDRESS_SPACE = (
    "A reboot alone will not mend it. Turn on Above 4G Decoding in the BIOS, or give the virtual "
    "machine more 64-bit MMIO space; failing that, boot with pci=realloc."
)
_NOT_TAKEN = {
    "no-address-space": ("it was given no PCI address space (BAR)", _MORE_ADDRESS_SPACE),
    "unsupported": (
        "this driver does not support it",
        "Install a newer driver for a new card, or the proprietary modules for an old one.",
    ),
    "needs-open-module": (
        "it needs NVIDIA's open kernel modules",
        "Install the driver's -open packages in place of the proprietary ones, and reboot.",
    ),
    "other-driver": (
        "another driver holds it",
        "`lspci -k -d 10de:` names that driver. If it is nouveau, blacklist it, rebuild the "
        "initramfs and reboot.",
    ),
    None: ("these lines do not say why", "`dmesg | grep NVRM` gives the reason."),
}

_NO_CUDA = "On a node with NVSwitches no CUDA program starts without it."
_FABRIC = {
    "no-switch": (
        "found no NVSwitch",
        "Only HGX and DGX boards need it: elsewhere, disable nvidia-fabricmanager. On those, "
        "`lspci -d 10de:` should list the switches; a B200 needs nvlsm and ib_umad instead.",
    ),
    "topology": (
        "found too few or too many NVSwitches",
        f"{_NO_CUDA} Count them with `lspci -d 10de:`, and power-cycle the node if one is missing.",
    ),
    None: (
        "reports a failure",
        f"{_NO_CUDA} `journalctl -u nvidia-fabricmanager` says why, and whether it runs now.",
    ),
}


def event_meaning(event: GpuEvent, overrides: Mapping[str, XidOverride]) -> Meaning:
    meaning = _meaning(event, overrides)
    if event.cause != "pcie":
        return meaning
    name = f"{meaning.name}, after a fatal PCIe error"
    if meaning.fault_class in ("application", "info"):
        return Meaning("warn", name, _IS_IT_DEAD)
    advice = meaning.advice or ADVICE[meaning.fault_class]
    return Meaning(meaning.fault_class, name, f"{advice} The PCIe link failed first. {_RESEAT}")


def _meaning(event: GpuEvent, overrides: Mapping[str, XidOverride]) -> Meaning:
    match event.kind:
        case "xid" | "earlier-xid":
            return _xid(event, overrides.get(str(event.code)))
        case "sxid":
            return _named(f"SXid {event.code}", _SWITCH[event.fatal])
        case "probe-error":
            return error_meaning(event)
        case "init-failed" if event.code == _NO_HOST_MEMORY:
            return _STARVED
        case "link-failed":
            return _LINK[event.fatal]
        case "port-failed":
            advice = f"`lspci -tv` shows whether a GPU is behind it. {_IS_IT_DEAD}"
            return Meaning("warn", "a fatal error on its link", advice)
        case "bar-unassigned":
            check = f"`lspci -vs {event.pci}` shows what it is, and whether it still lacks any."
            name = f"the kernel found no address space for BAR {event.code}"
            return Meaning("warn", name, f"{check} {_MORE_ADDRESS_SPACE}")
        case "bind-failed":
            why, advice = _NOT_TAKEN.get(event.cause, _NOT_TAKEN[None])
            return Meaning("repair", f"the driver did not take the card: {why}", advice)
        case "version-mismatch":
            return _mismatch(event)
        case "fabric-failed":
            return _fabric(event)
    return _KINDS[event.kind]


def _named(code: str, meaning: Meaning) -> Meaning:
    return Meaning(meaning.fault_class, f"{code}, {meaning.name}", meaning.advice)


def _xid(event: GpuEvent, override: XidOverride | None) -> Meaning:
    meaning = xid_meaning(event.code or 0, event.fatal, event.recovery_action, override)
    if event.kind == "xid":
        return _named(f"Xid {event.code}", meaning)
    name = f"an earlier Xid {event.code}"
    if meaning.fault_class in ("application", "info"):
        return _named(name, meaning)
    # It is second-hand, and the verdict of some codes stands only in their own line.
    find = f"Its own line is not here: `journalctl -k | grep -E 'Xid.*: {event.code},'` finds it."
    if meaning.fault_class == "warn":
        return _named(name, Meaning("warn", meaning.name, f"{find} Give that to `check`."))
    advice = meaning.advice or ADVICE[meaning.fault_class]
    return _named(name, Meaning("confirm", meaning.name, f"{find} {advice}"))


def _mismatch(event: GpuEvent) -> Meaning:
    told = " ({} against {})".format(*event.versions) if len(event.versions) == 2 else ""
    return Meaning(
        "warn",
        f"a version mismatch between a program's NVIDIA libraries and the kernel module{told}",
        "If `nvidia-smi` on the node works, a container brought its own libraries, and there is "
        f"nothing to do. If it fails too, {UPGRADED}",
    )


def _fabric(event: GpuEvent) -> Meaning:
    if event.pci:
        said = _named(f"SXid {event.code}", _SWITCH[event.fatal])
        return Meaning("confirm", said.name, said.advice) if event.fatal else said
    if len(event.versions) == 2:
        own, driver = event.versions
        advice = f"{_NO_CUDA} Install nvidia-fabricmanager {driver}, and start it."
        return Meaning("warn", f"the fabric manager is {own} but the driver is {driver}", advice)
    what, advice = _FABRIC.get(event.cause, _FABRIC[None])
    return Meaning("warn", f"the fabric manager {what}", advice)
