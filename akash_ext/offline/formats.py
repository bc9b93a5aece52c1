"""Every form of text that `check` reads. A new one is a reader and a row of this table.

JSON and YAML have been taken out before, and are told apart in `documents.py`.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from akash_ext.offline import program_logs
from akash_ext.offline.akash import provider_info, releases, status_parts
from akash_ext.offline.blocks import Block
from akash_ext.offline.kubectl import descriptions, events, nodes, tables
from akash_ext.offline.merging import Saved
from akash_ext.sources.gpus.events import looks_like_kernel_log, read_kernel_report
from akash_ext.sources.gpus.nvidia_smi import looks_like_nvidia_smi, read_nvidia_smi
from akash_ext.sources.provider.saved_log import read_provider_log


class Excerpt(NamedTuple):
    """Each run of its lines is read by itself."""

    name: str
    lines: re.Pattern[bytes]
    read: Callable[[Saved, Block], bool]
    """Gives whether it could."""
    in_documents: bool = False
    """It is also looked for in JSON or YAML that is broken, or of no known kind."""


class Log(NamedTuple):
    """A block that holds some of it is read as a whole."""

    name: str
    lines: re.Pattern[bytes]
    """Those that then count as read."""
    suits: Callable[[Block], bool]
    read: Callable[[Saved, Block], None] | None = None
    stream: Callable[[Saved, Iterable[bytes]], None] | None = None
    """Reads any length in constant memory, in pieces that end with a line."""
    streams: str = ""
    """What `stream` looks for, for people."""
    takes_colours: bool = False
    """Newer providers colour every line. `stream` uncolours only the few that it needs."""


_KERNEL_LINES = re.compile(
    rb"""(?:\n[ ]{0,8}(?:
        \[[ +]*+(?:\d|\w{3}[ \d]) | <\d++> | \d++,\d++,\d++, | \d{4}-\d\d-\d\d[T ] | \d++\.\d{6}[ ]
      | \w{3}[ ]++(?:\d\d?[ ]|\d{4}-\d\d-\d\d[ ])\d\d: | (?:\S++[ ]++)?kern(?:el)?[ ]*+: | \{"[A-Z_]
      | --[ ] | NVRM | nvidia[-: ] | amdgpu | pcieport | oom-kill | Memory[ ]cgroup
    ).*+(?:\n[ \t]++[^\s"{}].*+)*)+""",
    re.VERBOSE,
)
_NVIDIA_SMI_LINES = re.compile(
    rb"""\n[ ]*+(?:
        [|+].*+ | \w{3}[ ]\w{3}[ ]++\d++[ ][\d:]++[ ]\d{4} | =++NVSMI.*+ | [A-Z][\w ]*?[ ]{2}:[ ].*+
      | GPU[ ][\dA-F]++:.*+(?:\n++[ ]{4}.*+)* | (?=.*?\b0000\w{4}:|.*?pci\.bus_id).*+
      | \d++,[ ].*+ | index,[ ].*+
      | (?:Unable[ ]to[ ]determine|Failed[ ]to[ ]init|NVIDIA-SMI|NVML[ ]|No[ ]devices[ ]were).*+
    )""",
    re.VERBOSE,
)


def _read_orders(saved: Saved, pieces: Iterable[bytes]) -> None:
    saved.add_orders(*read_provider_log(pieces))


def _read_kernel_log(saved: Saved, pieces: Iterable[bytes]) -> None:
    saved.add_report(read_kernel_report(pieces))


def _with_query(block: Block) -> bytes:
    """Without a heading, only the command names the columns."""
    return (f"$ {block.command}".encode() if "--query-gpu" in block.command else b"") + block.text


def _read_nvidia_smi(saved: Saved, block: Block) -> None:
    saved.add_report(read_nvidia_smi(_with_query(block).decode(errors="replace")))


FORMATS: tuple[Excerpt | Log, ...] = (
    Excerpt("a table of pods", tables.PODS, tables.read_pods),
    Excerpt("a table of nodes", tables.NODES, tables.read_nodes),
    Excerpt("Events", events.TABLE, events.read_table),
    Excerpt("kubectl describe", descriptions.LINES, descriptions.read),
    Excerpt("provider_info2.sh", provider_info.LINES, provider_info.read),
    Excerpt("provider_info.sh", provider_info.OLD_LINES, provider_info.read_old),
    Excerpt("helm list", releases.HELM, releases.read_helm),
    Excerpt("a table of images", releases.IMAGES, releases.read_images),
    Log(
        "the inventory operator's log",
        program_logs.OPERATOR_LINES,
        program_logs.is_operators,
        program_logs.read_operator,
    ),
    Log(
        "the device plugin's log",
        program_logs.PLUGIN_LINES,
        program_logs.is_device_plugins,
        program_logs.read_device_plugin,
    ),
    Log(
        "the provider's log",
        program_logs.PROVIDER_LINES,
        program_logs.is_providers,
        program_logs.read_provider,
        _read_orders,
        streams="orders",
        takes_colours=True,
    ),
    Log(
        "a kernel log",
        _KERNEL_LINES,
        lambda block: looks_like_kernel_log(block.text),
        stream=_read_kernel_log,
        streams="the kernel's lines",
    ),
    Log(
        "nvidia-smi",
        _NVIDIA_SMI_LINES,
        lambda block: looks_like_nvidia_smi(_with_query(block)),
        _read_nvidia_smi,
    ),
    Excerpt("part of a node", nodes.PART, nodes.read_part, in_documents=True),
    Excerpt("part of /status", status_parts.LINES, status_parts.read, in_documents=True),
    Excerpt("part of /status", status_parts.WRAPPED, status_parts.read),
)
