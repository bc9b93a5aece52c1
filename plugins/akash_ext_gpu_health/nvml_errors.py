"""NVML's errors, each with its cure. Without a card, most are about the set-up."""

from collections.abc import Mapping

from akash_ext import GpuEvent
from akash_ext_gpu_health.xid_table import Meaning

LOST, UNKNOWN = 15, 999
_READ_THE_LOG = "`dmesg | grep NVRM` says why."
UPGRADED = (
    "the driver was upgraded under the loaded module, so no new GPU container starts. No card is "
    "broken: reboot the node, and keep unattended upgrades off the driver's packages."
)

OF_A_CARD: Mapping[int | None, Meaning] = {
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
        "It may still work, but cannot keep its record of bad memory. Ask the vendor to mend it.",
    ),
    LOST: Meaning("reboot", "the driver has lost the card"),
    16: Meaning("reset", "the driver says that the card needs a reset"),
    28: Meaning("warn", "the driver does not find the card", _READ_THE_LOG),
    UNKNOWN: Meaning("reboot", "the driver cannot open the card (Unknown Error)"),
}
_OF_THE_SET_UP: Mapping[int | None, tuple[str, str]] = {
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
        "`modprobe nvidia` says why. After a kernel upgrade, rebuild it with `dkms autoinstall`; "
        "with Secure Boot, it must be signed.",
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
        "daemon-reload`: the cards are sound, and a new pod mends it. `nvidia-ctk system "
        "create-dev-char-symlinks --create-all` on the node prevents it. If `nvidia-smi` fails on "
        "the node too, read its kernel log.",
    ),
}
_UNLISTED = Meaning("warn", "nvidia-smi reports an error", _READ_THE_LOG)


def error_meaning(event: GpuEvent) -> Meaning:
    if not is_about_a_card(event):
        name, advice = _OF_THE_SET_UP[event.code]
        library = f" (NVML is {event.versions[0]})" if event.versions else ""
        return Meaning("warn", name + library, advice)
    if event.code in _OF_THE_SET_UP and event.code not in OF_A_CARD:
        return Meaning("warn", *_OF_THE_SET_UP[event.code])
    return OF_A_CARD.get(event.code, _UNLISTED)


def is_about_a_card(event: GpuEvent) -> bool:
    return bool(event.pci or event.cause == "no-handle") or event.code not in _OF_THE_SET_UP
