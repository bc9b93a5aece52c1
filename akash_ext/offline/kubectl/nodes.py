"""A node from its description, or from a piece of its YAML or JSON."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from akash_ext.errors import InputError
from akash_ext.offline.blocks import Block
from akash_ext.offline.kubectl import events
from akash_ext.offline.kubectl.words import UNNAMED_NODE, time_of
from akash_ext.offline.merging import Saved
from akash_ext.sources.decoding import GPU_RESOURCES, parse_resources
from akash_ext.sources.kubernetes.nodes import decode_node

PART = re.compile(rb'(?:\n[ \t]*+(?:(?:- )?"?[a-z][\w./-]*+"?:(?![^\s]).*+|[\[\]{},]++|\.\.\.))+')
_PAIR = re.compile(r' *+"?(?P<key>[\w./ -]++)"?(?::(?: ++|$)|=)"?(?P<value>[^",]*+)')
_RESOURCE = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-\w+|[\w.]+/(?!gpu\.[^s])\S+")
_LABEL = re.compile(
    r" *+(?:Labels: ++)?\"?((?:[\w.-]++/[\w.-]++|akash\.network))\"?(?:=|: \"?)([\w.-]*+)"
)
_CONDITION = re.compile(r" *+(\w++) ++(True|False|Unknown) ++(?:\w{3}, .{26} ++(\w{3}, .{26}))?")
_IN_USE = re.compile(r" *+(cpu|memory|ephemeral-storage|\w++\.com/p?gpu) ++(\d\S*+)")
_TAINT = re.compile(r" *+(?:Taints: ++)?([\w./-]++)(?:=\S*?)?:(NoSchedule|NoExecute)$")


@dataclass
class _Node:
    name: str | None = None
    amounts: dict[str, dict[str, str]] = field(default_factory=dict)
    """By section."""
    labels: dict[str, str] = field(default_factory=dict)
    conditions: list[dict[str, object]] = field(default_factory=list)
    taints: list[dict[str, str]] = field(default_factory=list)
    cordoned: bool = False

    def whole(self, section: str) -> dict[str, str] | None:
        """One that is cut off above its GPUs must not read as having none."""
        amounts = self.amounts.get(section, {})
        return amounts if amounts.keys() & {"pods", *GPU_RESOURCES} else None


def read_part(saved: Saved, block: Block) -> bool:
    if not re.search(rb'(?:allocatable|capacity)"?:|\.com/gpu', block.text):
        return False
    is_a_pod = re.search(rb'(?:limits|requests)"?:', block.text)
    understood = not is_a_pod and read_described_node(saved, block, block.lines())
    if understood:
        saved.add_part_of("kubernetes")
    return understood


def read_described_node(saved: Saved, block: Block, lines: list[str]) -> bool:
    understood = False
    for node in _nodes_in(lines):
        name = node.name or node.labels.get("kubernetes.io/hostname")
        name = name or block.named_in_command("nodes?|no") or UNNAMED_NODE
        with suppress(InputError):  # a figure that is no quantity
            if _keep(saved, node, name):
                saved.events += () if understood else events.described(lines, "node", "", name)
                understood = True
    return understood


def _keep(saved: Saved, node: _Node, name: str) -> bool:
    status = {section: node.whole(section) for section in ("capacity", "allocatable")}
    has_state = any(
        each["type"] == "Ready" and each["lastTransitionTime"] for each in node.conditions
    )
    if not (status["allocatable"] or has_state or node.taints or node.cordoned):
        return False
    made = {
        "metadata": {"name": name, "labels": node.labels},
        "spec": {"unschedulable": node.cordoned, "taints": node.taints},
        "status": {**status, "conditions": node.conditions},
    }
    fact = decode_node(msgspec.json.encode(made))
    if in_use := node.amounts.get("allocated resources"):
        saved.allocated[name] = parse_resources(in_use)
    saved.described_nodes.append(replace(fact, ready=fact.ready or "Ready" not in fact.conditions))
    return True


def _nodes_in(lines: list[str]) -> list[_Node]:
    nodes, section = [_Node()], ""
    for line in lines:
        node, pair = nodes[-1], _PAIR.match(line)
        key, value = (pair["key"], pair["value"].strip(" {")) if pair else ("", "")
        if key in ("Name", "name") and section in ("", "metadata", "labels"):
            node.name = node.name or value
        elif key.lower() == "unschedulable":
            node.cordoned = value == "true"
        elif pair and not value and "=" not in line:
            section = key.lower()
            if section in ("capacity", "allocatable") and section in node.amounts:
                nodes.append(_Node())
        elif (
            section in ("capacity", "allocatable") and _RESOURCE.fullmatch(key) and "=" not in line
        ):
            node.amounts.setdefault(section, {})[key] = value
        elif not section and key in GPU_RESOURCES:
            # All that grep leaves of a description: capacity, then allocatable.
            if "allocatable" in node.amounts:
                nodes.append(node := _Node())
            node.amounts["allocatable" if "capacity" in node.amounts else "capacity"] = {key: value}
        else:
            _note_other(node, section, line)
    return nodes


def _note_other(node: _Node, section: str, line: str) -> None:
    if found := _TAINT.match(line):
        node.taints.append({"key": found[1], "effect": found[2]})
    elif section in ("", "labels") and (found := _LABEL.match(line)):
        node.labels[found[1]] = found[2]
    elif section == "conditions" and (found := _CONDITION.match(line)):
        since = time_of(found[3] or "")
        node.conditions.append({"type": found[1], "status": found[2], "lastTransitionTime": since})
    elif found := _IN_USE.match(line):
        node.amounts.setdefault("allocated resources", {})[found[1]] = found[2]
