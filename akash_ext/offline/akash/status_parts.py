"""Pieces of `/status` that are no valid document: a few nodes, half of one, or a single figure."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

from akash_ext.api.facts import OfferedNode, ProviderStatus, Resources
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved

_RESOURCES = {"cpu": "cpu", "gpu": "gpu", "memory": "memory", "storage_ephemeral": "storage"}
_FIGURES = "|".join(_RESOURCES)
LINES = re.compile(
    rb"""(?:\n[-{}\[\],. \t]*+(?:(?:"\w++" ?|%b):.*+|(?![^\n])))+"""
    % f"name|nodes|allocatable|available|{_FIGURES}".encode()
)
WRAPPED = re.compile(rb'(?:%b)\\?"?: ?1\.?844\d{12,16}(?:e\+?19)?' % _FIGURES.encode())
_TOKEN = re.compile(
    rf"""(?P<opens>[{{-]\s*+)?"?\bname"?:[ ]?"?(?P<name>[\w.-]++)
      | \b(?P<section>allocatable|available|nodes|active|pending|capacity|allocated)"?:
      | (?<![\w/])(?P<resource>{_FIGURES})\\?"?:[ ]?
        (?P<amount>\d{{1,20}}+(?:\.\d{{1,19}}e\+?19)?)(?![\w.])""",
    re.VERBOSE,
)


@dataclass
class _Node:
    name: str | None = None
    sections: dict[str, dict[str, int]] = field(default_factory=dict)

    def offered(self) -> OfferedNode | None:
        total, free = self.sections.get("allocatable", {}), self.sections.get("available", {})
        # Outside a section, a figure says something only if it has wrapped.
        free = free or {key: n for key, n in self.sections.get("", {}).items() if n >= 2**63}
        is_whole = total.keys() >= {"cpu", "memory", *free}
        allocatable = Resources(**total) if is_whole else None
        if not free:
            return None
        return OfferedNode(name=self.name, available=Resources(**free), allocatable=allocatable)


def read(saved: Saved, block: Block) -> bool:
    nodes, section = [_Node()], ""
    for token in _TOKEN.finditer(block.text.decode(errors="replace")):
        node = nodes[-1]
        if token["name"]:
            # With sorted keys the name comes last.
            if token["opens"] or node.name:
                nodes.append(node := _Node())
            node.name, section = token["name"], ""
        elif token["section"]:
            section = token["section"].replace("nodes", "")
            if node.sections.get(section):
                nodes.append(_Node())
        elif section in ("", "allocatable", "available"):
            resource = _RESOURCES[token["resource"]]
            if resource in node.sections.get(section, ()):
                nodes.append(node := _Node())
                section = ""
            node.sections.setdefault(section, {})[resource] = int(Decimal(token["amount"]))
    if offered := tuple(filter(None, (node.offered() for node in nodes))):
        saved.add_snapshot(ProviderStatus(nodes=offered), block, whole=False)
    return bool(offered)
