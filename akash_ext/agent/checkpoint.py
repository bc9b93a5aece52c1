"""Reads the kubelet's device manager checkpoint, which records the GPUs of each pod."""

import os
import re

from msgspec import Struct, field

from akash_ext.errors import InputError
from akash_ext.sources.decoding import decode_shape
from akash_ext.sources.gpus.identity import PCI, UUID, pci_address

_MAX_BYTES = 16 * 2**20
_MAX_UID_LENGTH = 36

Users = dict[str, list[str]]
"""Pod UIDs by device id: a UUID, PCI address or index, depending on the device plugin."""


class _Entry(Struct):
    pod_uid: str = field(name="PodUID")
    resource: str = field(default="", name="ResourceName")
    devices: list[str] | dict[str, list[str] | None] | None = field(default=None, name="DeviceIDs")


class _Data(Struct):
    entries: list[_Entry] | None = field(default=None, name="PodDeviceEntries")


class _Checkpoint(Struct):
    data: _Data = field(name="Data")


class Checkpoint:
    def __init__(self, path: str) -> None:
        self.path = path
        self._version: tuple[int, ...] = ()
        self._users: Users = {}

    def users(self) -> Users:
        """Returns the pods of each card. Raises `OSError` or `InputError`.

        A missing file means that no device plugin has registered.
        """
        try:
            stat = os.stat(self.path)
        except FileNotFoundError:
            return {}
        version = stat.st_ino, stat.st_mtime_ns, stat.st_size
        if version != self._version:
            self._users, self._version = self._read(stat.st_size), version
        return self._users

    def _read(self, size: int) -> Users:
        if size > _MAX_BYTES:
            raise InputError(f"it is over {_MAX_BYTES >> 20} MiB")
        with open(self.path, "rb") as file:
            checkpoint = decode_shape(file.read(_MAX_BYTES), _Checkpoint, "kubelet checkpoint")
        users: Users = {}
        for entry in checkpoint.data.entries or ():
            for card in _cards(entry) if len(entry.pod_uid) <= _MAX_UID_LENGTH else ():
                users.setdefault(card, []).append(entry.pod_uid)
        return users


def _cards(entry: _Entry) -> list[str]:
    if not entry.resource.startswith(("nvidia.com/", "amd.com/")):
        return []
    # Newer kubelets group the ids by NUMA node.
    groups = entry.devices.values() if isinstance(entry.devices, dict) else [entry.devices]
    return [_card(device) for group in groups for device in group or ()]


def _card(device: str) -> str:
    device = device.partition("::")[0]  # drop the time-slice suffix
    if uuid := re.search(UUID, device):
        return uuid[0]
    return pci_address(device) if re.fullmatch(PCI, device) else device
