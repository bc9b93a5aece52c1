"""Parses the NVIDIA fabric manager's messages from syslog, the journal, its file or a container.

Any local process can write such a line, so none of these events alone justifies a cordon.
"""

import re

from akash_ext.api.agent_facts import GpuEvent
from akash_ext.sources.gpus.identity import PCI, VERSION, pci_address
from akash_ext.sources.gpus.kernel_log import Record, Resolved
from akash_ext.sources.log_prefix import TIME_AND_HOST

_MAX_LINE_LENGTH = 500
_PREFIX = re.compile(
    rf"""
    (?:(?:{TIME_AND_HOST})?(?:
        (?P<own>nv(?:idia)?-fabricmanager[\w.-]*+(?:\[\d++\])?:[ ])
      | systemd(?:\[1\])?:[ ]
    ) | \d{{4}}-\S++[ ] )?  # or only the time of `kubectl logs --timestamps`
    (?:\[\w{{3}}\ \d\d\ \d{{4}}\ [\d:]{{8}}\]\ \[(?P<level>[A-Z]++)\]\ \[tid\ \d++\][ ])?
    """,
    re.VERBOSE | re.ASCII,
)
_UNIT = r"(?:NVIDIA fabric manager service|nvidia-fabricmanager\.service)"
_MISMATCH = re.compile(
    rf"fabric manager NVIDIA GPU driver interface version ({VERSION}) "
    rf"do(?:es)?n't match with driver version ({VERSION})"
)
_SWITCH_ERROR = re.compile(
    rf"detected NVSwitch (non-)?fatal error ([0-9]{{1,6}}) on (?:\w++ ){{1,5}}?pci bus id ({PCI})"
)
_NO_SWITCH = re.compile(r"request to query NVSwitch device information .*NV_WARN_NOTHING_TO_DO")
_TOPOLOGY = "detected number of NVSwitches don't match "
_FAILED = re.compile(
    rf"Failed to start {_UNIT}|{_UNIT}: Failed with result"
    rf"|{_UNIT}: (?:Control|Main) process exited, code=\w++, status=[1-9]"
    r"|request to query NVSwitch device information from NVSwitch driver failed"
    r'|"\S*?nv-fabricmanager [^"]*+" failed'
)
_STARTED = re.compile(rf"Successfully configured all the available (?:GPUs|NVSw)|Started {_UNIT}")


def is_fabric_manager(record: Record) -> bool:
    prefix, _ = _split(record)
    return record.starts_message and bool(prefix["own"] or prefix["level"] or read_fabric(record))


def read_fabric(record: Record) -> GpuEvent | Resolved | None:
    prefix, text = _split(record)
    failure = GpuEvent(kind="fabric-failed")
    if found := _SWITCH_ERROR.match(text):
        pci, code = pci_address(found[3]), int(found[2])
        return GpuEvent(kind="fabric-failed", pci=pci, code=code, fatal=not found[1])
    if found := _MISMATCH.match(text):
        return GpuEvent(kind="fabric-failed", versions=found.groups())
    if _NO_SWITCH.match(text):
        return GpuEvent(kind="fabric-failed", cause="no-switch")
    if text.startswith(_TOPOLOGY):
        return GpuEvent(kind="fabric-failed", cause="topology")
    if _STARTED.match(text):
        return Resolved(failure)
    return failure if prefix["level"] in ("ERROR", "FATAL") or _FAILED.match(text) else None


def _split(record: Record) -> tuple[re.Match[str], str]:
    line = record.text[:_MAX_LINE_LENGTH]
    prefix = _PREFIX.match(line)
    assert prefix  # every part is optional
    # Without a tag, systemd's line about the unit looks like the fabric manager's own.
    is_unit = (prefix["own"] or "").endswith(".service: ")
    return prefix, line[prefix.start("own") if is_unit else prefix.end() :]
