"""The meaning of each kernel event, Xid and NVML error, with its fix."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Literal

import msgspec
import tomli
from msgspec import Struct, field

from akash_ext import GpuEvent

FaultClass = Literal["application", "info", "warn", "confirm", "reset", "reboot", "repair"]
"""In order of severity, the most harmless first."""


class XidOverride(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fault_class: FaultClass | None = field(default=None, name="class")
    advice: str = ""


class Meaning(Struct, frozen=True):
    fault_class: FaultClass
    name: str
    advice: str = ""


class _Row(Struct):
    codes: list[int]
    name: str
    advice: str = ""


class _File(Struct):
    advice: dict[FaultClass, str]
    xids: dict[FaultClass, list[_Row]]


_FILE = msgspec.convert(tomli.loads((files(__package__) / "xids.toml").read_text("utf-8")), _File)
ADVICE: Mapping[FaultClass, str] = _FILE.advice
TABLE: Mapping[int, Meaning] = {
    code: Meaning(fault_class, entry.name, entry.advice)
    for fault_class, entries in _FILE.xids.items()
    for entry in entries
    for code in entry.codes
}
_UNLISTED = Meaning("warn", "a code that akash-ext does not know")

RECOVERY_XID = 154
RECOVERY_ACTIONS: Mapping[int | None, Meaning] = {
    0: Meaning("info", "the driver asks for no more recovery"),
    1: Meaning("reset", "the driver asks for a GPU reset"),
    2: Meaning("reboot", "the driver asks for a reboot"),
    3: Meaning("warn", "the driver asks for peer traffic to stop"),
    4: Meaning("reset", "the driver asks for the GPU to be drained and reset"),
    5: Meaning("warn", "the driver asks for the IMEX domain to be recovered"),
    6: Meaning("reset", "the driver asks for a bus reset"),
    7: Meaning("reboot", "the driver asks for a reboot"),
}


# NVML errors. An error that names no card is usually about the node's setup.
LOST, UNKNOWN = 15, 999
_READ_THE_LOG = "`dmesg | grep NVRM` says why."
UPGRADED = (
    "the driver was upgraded under the loaded module, so no new GPU container starts. No card is "
    "broken: reboot the node, and keep unattended upgrades off the driver's packages."
)

CARD_ERRORS: Mapping[int | None, Meaning] = {
    6: Meaning("warn", "the driver lists the card but cannot open it", _READ_THE_LOG),
    8: Meaning("warn", "the card lacks power", "Check its power cables."),
    10: Meaning("warn", "a query of the card timed out", f"Reboot if it lasts. {_READ_THE_LOG}"),
    11: Meaning(
        "warn",
        "the card has an interrupt problem",
        "Reboot, and take pci=nomsi off the kernel's command line if it is there.",
    ),
    14: Meaning(
        "warn",
        "the card's InfoROM is corrupt",
        "It may still work, but cannot keep its record of bad memory. Ask the vendor to fix it.",
    ),
    LOST: Meaning("reboot", "the driver has lost the card"),
    16: Meaning("reset", "the driver says that the card needs a reset"),
    28: Meaning("warn", "the driver does not find the card", _READ_THE_LOG),
    UNKNOWN: Meaning("reboot", "the driver cannot open the card (Unknown Error)"),
}
_SETUP_ERRORS: Mapping[int | None, tuple[str, str]] = {
    4: (
        "NVML may not open the driver's devices",
        "See who may with `ls -l /dev/nvidia*`. In a container, check SELinux and its user.",
    ),
    6: (
        "the driver is loaded but has started no GPU",
        f"{_READ_THE_LOG} In a container, check that it was given one.",
    ),
    9: (
        "the NVIDIA driver is not loaded",
        "`modprobe nvidia` says why. After a kernel upgrade it must be rebuilt, as dkms does for a "
        "driver on the host; with Secure Boot, it must be signed.",
    ),
    12: (
        "nvidia-smi or its library is not installed",
        "On a node, install the driver's utilities. A container gets them only from the nvidia "
        "runtime class.",
    ),
    13: (
        "NVML is older than the program that calls it",
        "`ldconfig -p | grep libnvidia-ml` finds the stray copy; remove it.",
    ),
    17: (
        "the operating system blocks access to the GPUs",
        "A container needs the nvidia runtime and a GPU of its own, or its cgroup keeps it out.",
    ),
    18: ("a version mismatch between NVML and the kernel module", f"Most likely {UPGRADED}"),
    20: ("NVML found too little host memory", "Free memory on the node; `free -h` shows how much."),
    27: (
        "the GPUs are not ready",
        "On a node with NVSwitches, see `systemctl status nvidia-fabricmanager`.",
    ),
    UNKNOWN: (
        "NVML does not start (Unknown Error)",
        "In a container, this means that its cgroup has lost the devices, as after `systemctl "
        "daemon-reload`: the cards are healthy, and a new pod fixes it. `nvidia-ctk system "
        "create-dev-char-symlinks --create-all` on the node prevents it. If `nvidia-smi` fails on "
        "the node too, read its kernel log.",
    ),
}
_UNLISTED_ERROR = Meaning("warn", "nvidia-smi reports an error", _READ_THE_LOG)


def _nvml_error(event: GpuEvent) -> Meaning:
    if not is_about_a_card(event):
        name, advice = _SETUP_ERRORS[event.code]
        library = f" (NVML is {event.versions[0]})" if event.versions else ""
        return Meaning("warn", name + library, advice)
    if event.code in _SETUP_ERRORS and event.code not in CARD_ERRORS:
        return Meaning("warn", *_SETUP_ERRORS[event.code])
    return CARD_ERRORS.get(event.code, _UNLISTED_ERROR)


def is_about_a_card(event: GpuEvent) -> bool:
    return bool(event.pci or event.cause == "no-handle") or event.code not in _SETUP_ERRORS


_NO_HOST_MEMORY = 0x51
_KINDS = {
    "off-bus": Meaning("reboot", "the GPU has fallen off the bus"),
    "init-failed": Meaning("reset", "the driver could not start the card", ADVICE["reboot"]),
    "hang": Meaning("application", "a job ran for too long"),
    "reset-failed": Meaning("reset", "the driver could not reset the card", ADVICE["reboot"]),
    "reset-succeeded": Meaning("info", "the driver has reset the card or one of its queues"),
    "memory-fault": Meaning("reset", "an uncorrectable memory error", "Reboot the node."),
}
_OUT_OF_HOST_MEMORY = Meaning(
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
_CHECK_CARD = f"`nvidia-smi` shows whether the card still answers; if not, reboot. {_RESEAT}"
# A workload's own traffic can cause a link error, so it cordons only once a probe confirms it.
_LINK = {
    True: Meaning("confirm", "a fatal error on its PCIe link", _CHECK_CARD),
    None: Meaning("confirm", "a PCIe error that the kernel could not recover from", _CHECK_CARD),
    False: Meaning("warn", "a PCIe error that was not corrected, and not fatal", _CHECK_CARD),
}
_MORE_ADDRESS_SPACE = (
    "A reboot alone will not fix it. Turn on Above 4G Decoding in the BIOS, or give the virtual "
    "machine more 64-bit MMIO space; failing that, boot with pci=realloc."
)
_BIND_FAILURES = {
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
        return Meaning("warn", name, _CHECK_CARD)
    advice = meaning.advice or ADVICE[meaning.fault_class]
    return Meaning(meaning.fault_class, name, f"{advice} The PCIe link failed first. {_RESEAT}")


def _meaning(event: GpuEvent, overrides: Mapping[str, XidOverride]) -> Meaning:
    match event.kind:
        case "xid" | "earlier-xid":
            return _xid(event, overrides.get(str(event.code)))
        case "sxid":
            return _named(f"SXid {event.code}", _SWITCH[event.fatal])
        case "probe-error":
            return _nvml_error(event)
        case "init-failed" if event.code == _NO_HOST_MEMORY:
            return _OUT_OF_HOST_MEMORY
        case "link-failed":
            return _LINK[event.fatal]
        case "port-failed":
            advice = f"`lspci -tv` shows whether a GPU is behind it. {_CHECK_CARD}"
            return Meaning("warn", "a fatal error on its link", advice)
        case "bar-unassigned":
            check = f"`lspci -vs {event.pci}` shows what it is, and whether it still lacks any."
            name = f"the kernel found no address space for BAR {event.code}"
            return Meaning("warn", name, f"{check} {_MORE_ADDRESS_SPACE}")
        case "bind-failed":
            why, advice = _BIND_FAILURES.get(event.cause, _BIND_FAILURES[None])
            return Meaning("repair", f"the driver did not take the card: {why}", advice)
        case "version-mismatch":
            return _mismatch(event)
        case "fabric-failed":
            return _fabric(event)
    return _KINDS[event.kind]


def _named(code: str, meaning: Meaning) -> Meaning:
    return Meaning(meaning.fault_class, f"{code}, {meaning.name}", meaning.advice)


def _xid(event: GpuEvent, override: XidOverride | None) -> Meaning:
    meaning = _with_override(_default_xid(event), event, override)
    if event.kind == "xid":
        return _named(f"Xid {event.code}", meaning)
    name = f"an earlier Xid {event.code}"
    if meaning.fault_class in ("application", "info"):
        return _named(name, meaning)
    # An earlier Xid is only mentioned in another line, and some codes can be classified only from
    # their own line.
    find = f"Its own line is not here: `journalctl -k | grep -E 'Xid.*: {event.code},'` finds it."
    if meaning.fault_class == "warn":
        return _named(name, Meaning("warn", meaning.name, f"{find} Give that to `check`."))
    advice = meaning.advice or ADVICE[meaning.fault_class]
    return _named(name, Meaning("confirm", meaning.name, f"{find} {advice}"))


def _default_xid(event: GpuEvent) -> Meaning:
    """Returns the meaning that the line's payload gives, or else the table's."""
    if event.code == RECOVERY_XID and (asked := RECOVERY_ACTIONS.get(event.recovery_action)):
        return asked
    if event.fatal is None:
        return TABLE.get(event.code or 0, _UNLISTED)
    if event.fatal:
        return Meaning("reset", "a fatal NVLink error")
    return Meaning("info", "an NVLink error that is not fatal")


def _with_override(meaning: Meaning, event: GpuEvent, override: XidOverride | None) -> Meaning:
    # Recovery action 0 (none) is never a fault, whatever class the settings give Xid 154.
    if override is None or event.recovery_action == 0:
        return meaning
    if override.fault_class is None or override.fault_class == meaning.fault_class:
        return Meaning(meaning.fault_class, meaning.name, override.advice or meaning.advice)
    return Meaning(override.fault_class, meaning.name, override.advice)


def _mismatch(event: GpuEvent) -> Meaning:
    versions = " ({} against {})".format(*event.versions) if len(event.versions) == 2 else ""
    return Meaning(
        "warn",
        "a version mismatch between a program's NVIDIA libraries and the kernel module" + versions,
        "If `nvidia-smi` on the node works, a container brought its own libraries, and there is "
        f"nothing to do. If it fails too, {UPGRADED}",
    )


def _fabric(event: GpuEvent) -> Meaning:
    if event.pci:
        switch = _named(f"SXid {event.code}", _SWITCH[event.fatal])
        return Meaning("confirm", switch.name, switch.advice) if event.fatal else switch
    if len(event.versions) == 2:
        own, driver = event.versions
        advice = f"{_NO_CUDA} Install nvidia-fabricmanager {driver}, and start it."
        return Meaning("warn", f"the fabric manager is {own} but the driver is {driver}", advice)
    what, advice = _FABRIC.get(event.cause, _FABRIC[None])
    return Meaning("warn", f"the fabric manager {what}", advice)
