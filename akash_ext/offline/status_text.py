"""Reads the provider's `/status` from text: fragments, and the provider_info scripts' tables."""

import re
from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct

from akash_ext.api.facts import OfferedNode, ProviderStatus, Reservation, Resources
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved

_RESOURCES = {"cpu": "cpu", "gpu": "gpu", "memory": "memory", "storage_ephemeral": "storage"}
_FIGURES = "|".join(_RESOURCES)
FRAGMENT = re.compile(
    rb"""(?:\n[-{}\[\],. \t]*+(?:(?:"\w++" ?|%b):.*+|(?![^\n])))+"""
    % f"name|nodes|allocatable|available|{_FIGURES}".encode()
)
WRAPPED_COUNT = re.compile(rb'(?:%b)\\?"?: ?1\.?844\d{12,16}(?:e\+?19)?' % _FIGURES.encode())
_TOKEN = re.compile(
    rf"""(?P<opens>[{{-]\s*+)?"?\bname"?:[ ]?"?(?P<name>[\w.-]++)
      | \b(?P<section>allocatable|available|nodes|active|pending|capacity|allocated)"?:
      | (?<![\w/])(?P<resource>{_FIGURES})\\?"?:[ ]?
        (?P<amount>\d{{1,20}}+(?:\.\d{{1,19}}e\+?19)?)(?![\w.])""",
    re.VERBOSE,
)

_GIB = 2**30
_SCALES = {"cpu": 1000, "gpu": 1, "memory": _GIB, "storage": _GIB}
_NUMBER = r"-?\d{1,24}+(?:\.\d{1,24}+)?(?:e[+-]?\d\d?)?"
_NODE_ROW = rf' *+"?([\w.-]++)"?((?:[ \t]++"?{_NUMBER}/{_NUMBER}/{_NUMBER}"?){{4}}) *+'
_TOTALS = rf" *+{_NUMBER}(?:[ \t]++{_NUMBER}){{3,9}} *+"
_POOL = rf' *+"(\w++)"[ \t]++({_NUMBER}) *+'
_TITLES = "PROVIDER INFO|jq: error|BALANCE:|Total/A|(?:ACTIVE|PENDING) TOTAL|PERSISTENT STORAGE"
_HEADING = rf' *+(?:{_TITLES}|"[^"\n]++" ++").*+'
PROVIDER_INFO2 = re.compile(
    rf"\n(?:{_NODE_ROW}|{_HEADING})(?:\n++(?:{_NODE_ROW}|{_HEADING}|{_TOTALS}|{_POOL})(?![^\n]))*".encode()
)
_OLD_ROW = rf" *+(used|pending|available|node)((?: ++(?:{_NUMBER}|N/A)){{4,5}}) *+"
PROVIDER_INFO = re.compile(rf"\n *+type ++cpu ++gpu ++ram .*+(?:\n{_OLD_ROW})+".encode())


class _Node(Struct):
    name: str | None = None
    sections: dict[str, dict[str, int]] = {}

    def offered(self) -> OfferedNode | None:
        total, free = self.sections.get("allocatable", {}), self.sections.get("available", {})
        # Outside a section, an amount is meaningful only if it has wrapped around.
        free = free or {key: n for key, n in self.sections.get("", {}).items() if n >= 2**63}
        is_whole = total.keys() >= {"cpu", "memory", *free}
        allocatable = Resources(**total) if is_whole else None
        if not free:
            return None
        return OfferedNode(name=self.name, available=Resources(**free), allocatable=allocatable)


def read_fragment(saved: Saved, block: Block) -> bool:
    """Reads a part of `/status` that is not valid JSON: some nodes, half a node or one amount."""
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
        saved.add_status(ProviderStatus(nodes=offered), block, whole=False)
    return bool(offered)


def read_provider_info2(saved: Saved, block: Block) -> bool:
    """Reads the tables of provider_info2.sh, which shows `/status` in cores and GiB."""
    nodes, storage, heading = [], {}, ""
    totals: dict[str, tuple[Reservation, ...]] = {"ACTIVE": (), "PENDING": ()}
    for line in block.lines():
        if row := re.fullmatch(_NODE_ROW, line):
            cells = [cell.strip('"').split("/") for cell in row[2].split()]
            total, free = (_resources(cell[place] for cell in cells) for place in (0, 1))
            nodes.append(OfferedNode(name=row[1], allocatable=total, available=free))
        elif row := re.fullmatch(_POOL, line):
            storage[row[1]] = _amount(row[2], _GIB)
        elif re.fullmatch(_TOTALS, line):
            totals[heading] = (Reservation(resources=_resources(line.split())),)
        elif "TOTAL" in line:
            heading = line.split()[0]
    # The table of nodes is empty, and not cut off, if the next one follows its header.
    if has_nodes_table := bool(nodes or re.search(rb'"name" .*\s+ACTIVE TOTAL', block.text)):
        status = ProviderStatus(
            nodes=tuple(nodes), storage=storage, active=totals["ACTIVE"], pending=totals["PENDING"]
        )
        has_totals = b"ACTIVE TOTAL" in block.text and b"PENDING TOTAL" in block.text
        saved.add_status(status, block, whole=False, reservations=has_totals)
    return has_nodes_table


def read_provider_info(saved: Saved, block: Block) -> bool:
    """Reads the table of provider_info.sh, which has only available amounts and no node names."""
    rows = (line.replace("N/A", "0").split() for line in block.lines())
    nodes = [OfferedNode(name=None, available=_resources(r[1:])) for r in rows if r[0] == "node"]
    if nodes:
        saved.add_status(ProviderStatus(nodes=tuple(nodes)), block, whole=False)
    return bool(nodes)


def _resources(figures: Iterable[str]) -> Resources:
    scaled = zip(_SCALES.items(), figures, strict=False)
    return Resources(**{name: _amount(figure, scale) for (name, scale), figure in scaled})


def _amount(figure: str, scale: int) -> int:
    amount = max(-(2**65), min(int(Decimal(figure) * scale), 2**65))
    # Near 2**64 a float is off by a few cores, so keep the amount recognisable as rounded. Amounts
    # in GiB are exempt.
    return int(Decimal(repr(float(amount)))) if amount >= 2**63 and scale != _GIB else amount
