"""`kubectl describe` of pods and nodes, whole or cut down by grep.

Lines are known by their keys, since grep drops their parents and a web page their indentation.
"""

import re
from collections.abc import Iterator

from akash_ext.offline.blocks import Block
from akash_ext.offline.kubectl import events
from akash_ext.offline.kubectl.nodes import read_described_node
from akash_ext.offline.kubectl.pods import read_described_pod
from akash_ext.offline.merging import Saved

_OPENING = (
    r"(?:Name|Namespace|Node|Roles|Labels|Taints|Unschedulable|Status|Reason|(?:Init )?Containers"
    r"|(?:Last )?State|Exit Code|Restart Count|Conditions|Capacity|Allocatable|Allocated resources"
    r"|Events):(?![^\s])|(?:nvidia|amd)\.com/gpu(?:: ++| ++\d++ ++)\d++ *+(?![^\n])"
)
_OTHER_KEYS = (
    r"(?:Priority[\w ]*+|Runtime Class Name|Service Account|Start Time|Message|IPs?|Controlled By"
    r"|Volumes|QoS Class|Node-Selectors|Tolerations|CreationTimestamp|Lease|Addresses|System Info"
    r"|PodCIDRs?|ProviderID|Non-terminated Pods|SeccompProfile|Termination Grace Period"
    r"|Container ID|(?:Host )?Ports?|Started|Finished|Ready|Limits|Requests|Mounts|Readiness Gates"
    r"|Image(?: ID)?|Nominated\w*+|Topology Spread Constraints):"
)
_INDENTED = r"[ \t]++(?![\[{\"|+]|NVRM)\S"
_FLUSH = r"--(?![^\n])|\.\.\.|[a-z][\w./-]*+:(?: ++\S++)? *+(?![^\n])|Type ++[RS]|---- "
_EVENT = re.sub(r"\?P<\w+>", "?:", events.DESCRIBED)
LINES = re.compile(
    (
        rf"\n(?: *+(?:{_OPENING})|{_EVENT}).*+"
        rf"(?:\n++ *+(?:{_OPENING}|{_OTHER_KEYS}).*+|\n(?:{_INDENTED}|{_FLUSH}|{_EVENT}).*+)*"
    ).encode()
)
_OF_A_NODE = re.compile(r" *+(?:Roles|Taints|Unschedulable|Allocatable|Allocated resources):")
_OF_A_POD = re.compile(r" *+(?:(?:Last )?State|Exit Code|Restart Count|QoS Class|Controlled By):")


def read(saved: Saved, block: Block) -> bool:
    understood = [_read_one(saved, block, lines) for lines in _objects(block.lines())]
    if any(understood):
        saved.add_part_of("kubernetes")
        if not all(understood):
            saved.unread.append(block.unread("those of its objects that show no state"))
    return any(understood)


def _read_one(saved: Saved, block: Block, lines: list[str]) -> bool:
    if any(map(_OF_A_NODE.match, lines)):
        return read_described_node(saved, block, lines)
    if any(map(_OF_A_POD.match, lines)):
        return read_described_pod(saved, block, lines)
    return read_described_node(saved, block, lines) or read_described_pod(saved, block, lines)


def _objects(lines: list[str]) -> Iterator[list[str]]:
    """A volume has a `Name:` too, further in."""
    margin = min(len(line) - len(line.lstrip()) for line in lines if line)
    starts = [at for at, line in enumerate(lines) if at and line.startswith("Name:", margin)]
    for start, end in zip([0, *starts], [*starts, len(lines)], strict=True):
        yield lines[start:end]
