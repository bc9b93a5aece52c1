"""A made-up node: log lines, a sysfs tree, a kubelet checkpoint and stand-ins for the driver."""

import json
import shutil
import sys

A, B, C = "0000:3b:00", "0000:af:00", "0000:d8:00"


def uuid(number):
    return f"GPU-5eed0000-aaaa-bbbb-cccc-{number:012x}"


def xid(code, pci=A, rest="pid=7001, name=trainer, details"):
    return f"NVRM: Xid (PCI:{pci}): {code}, {rest}"


def add_device(sysfs, pci, *, vendor="0x10de", kind="0x030200", function=0):
    draft, folder = sysfs / "draft", sysfs / f"bus/pci/devices/{pci}.{function}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft.mkdir()
    (draft / "vendor").write_text(f"{vendor}\n")
    (draft / "class").write_text(f"{kind}\n")
    (draft / "config").write_bytes(int(vendor, 16).to_bytes(2, "little") + bytes(62))
    return draft.rename(folder)


def lose_card(sysfs, pci):
    (sysfs / f"bus/pci/devices/{pci}.0/config").write_bytes(b"\xff" * 64)


def remove_card(sysfs, pci):
    shutil.rmtree((sysfs / f"bus/pci/devices/{pci}.0").rename(sysfs / "removed"))


def write_checkpoint(path, devices_by_pod, resource="nvidia.com/gpu"):
    entries = [
        {"PodUID": pod, "ContainerName": "main", "ResourceName": resource, "DeviceIDs": devices}
        for pod, devices in devices_by_pod.items()
    ]
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}))
    draft.replace(path)


def write_program(path, body):
    """A stand-in for nvidia-smi, in Python."""
    draft = path.with_suffix(".draft")
    draft.write_text(f"#!{sys.executable} -S\nimport os, sys, time\n{body}\n")
    draft.chmod(0o755)
    draft.replace(path)
    return str(path)


def smi_rows(*cards):
    return "\n".join(f"0000{pci.upper()}.0, {uuid(number)}, 41" for pci, number in cards)


def events(report):
    return {(event.code or event.kind, event.pci): event.count for event in report.events}


def presence(report):
    return {card.pci: card.presence for card in report.cards}
