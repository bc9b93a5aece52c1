"""The table of text formats that `check` reads. A new format needs a reader and a row here.

JSON and YAML are split off earlier, and identified in `documents.py`.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from akash_ext.offline import describe, program_logs, status_text, tables
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved
from akash_ext.sources.gpus.nvidia_smi import looks_like_nvidia_smi, read_nvidia_smi
from akash_ext.sources.gpus.saved_log import (
    MARKS,
    looks_like_kernel_log,
    other_errors,
    read_kernel_report,
)
from akash_ext.sources.log_search import Marks
from akash_ext.sources.provider.saved_log import read_provider_log


class Excerpt(NamedTuple):
    """A format in which each run of matching lines is read on its own."""

    name: str
    lines: re.Pattern[bytes]
    read: Callable[[Saved, Block], bool]
    """Returns whether the lines could be read."""
    in_documents: bool = False
    """Whether to search for it also in JSON or YAML that is broken or of an unknown kind."""


class Log(NamedTuple):
    """A format for which the whole block is read if any part of it matches."""

    name: str
    """Empty if `read` names what it has read."""
    lines: re.Pattern[bytes]
    """Matches the lines that then count as read."""
    matches: Callable[[Block], bool]
    read: Callable[[Saved, Block], None]
    stream: Callable[[Saved, Iterable[bytes]], None] | None = None
    """Reads a log of any length in constant memory, from chunks of whole lines."""
    marks: Marks | None = None
    """In the middle of a long log, `read` gets only the lines that contain one of these."""
    streams_all: bool = False
    """Whether `stream` gets every line, and not only the marked ones.

    It then strips colour codes itself, since newer providers colour every line.
    """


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


def _read_kernel_errors(saved: Saved, block: Block) -> None:
    for error in other_errors(block.text[1:], block.file, block.line):
        saved.add_error(error)


def _with_query(block: Block) -> bytes:
    """Returns the block with its command, which names the columns of CSV without a header."""
    return (f"$ {block.command}".encode() if "--query-gpu" in block.command else b"") + block.text


def _read_nvidia_smi(saved: Saved, block: Block) -> None:
    saved.add_report(read_nvidia_smi(_with_query(block).decode(errors="replace")))


FORMATS: tuple[Excerpt | Log, ...] = (
    Excerpt("a table of pods", tables.PODS, tables.read_pods),
    Excerpt("a table of nodes", tables.NODES, tables.read_nodes),
    Excerpt("Events", tables.EVENTS, tables.read_events),
    Excerpt("kubectl describe", describe.DESCRIPTION, describe.read_description),
    Excerpt("provider_info2.sh", status_text.PROVIDER_INFO2, status_text.read_provider_info2),
    Excerpt("provider_info.sh", status_text.PROVIDER_INFO, status_text.read_provider_info),
    Excerpt("helm list", tables.HELM, tables.read_helm),
    Excerpt("a table of images", tables.IMAGES, tables.read_images),
    Log(
        "the provider's log",
        program_logs.LINES,
        program_logs.is_provider_log,
        program_logs.read_provider,
        _read_orders,
        program_logs.PROVIDER_ERROR_MARKS,
        streams_all=True,
    ),
    Log("", program_logs.LINES, program_logs.is_log, program_logs.read_errors),
    Log(
        "a kernel log",
        _KERNEL_LINES,
        lambda block: looks_like_kernel_log(block.text),
        _read_kernel_errors,
        _read_kernel_log,
        MARKS,
    ),
    Log(
        "nvidia-smi",
        _NVIDIA_SMI_LINES,
        lambda block: looks_like_nvidia_smi(_with_query(block)),
        _read_nvidia_smi,
    ),
    Excerpt(
        "part of a node", describe.NODE_FRAGMENT, describe.read_node_fragment, in_documents=True
    ),
    Excerpt("part of /status", status_text.FRAGMENT, status_text.read_fragment, in_documents=True),
    Excerpt("part of /status", status_text.WRAPPED_COUNT, status_text.read_fragment),
)
