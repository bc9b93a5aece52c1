"""The tables of Akash's provider_info scripts: `/status` after `jq`, in cores and GiB."""

import re
from collections.abc import Iterable
from decimal import Decimal

from akash_ext.api.facts import OfferedNode, ProviderStatus, Reservation, Resources
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved

_GIB = 2**30
_SCALES = {"cpu": 1000, "gpu": 1, "memory": _GIB, "storage": _GIB}
_NUMBER = r"-?\d{1,24}+(?:\.\d{1,24}+)?(?:e[+-]?\d\d?)?"
_NODE = rf' *+"?([\w.-]++)"?((?:[ \t]++"?{_NUMBER}/{_NUMBER}/{_NUMBER}"?){{4}}) *+'
_TOTALS = rf" *+{_NUMBER}(?:[ \t]++{_NUMBER}){{3,9}} *+"
_POOL = rf' *+"(\w++)"[ \t]++({_NUMBER}) *+'
_TITLES = "PROVIDER INFO|BALANCE:|Total/A|(?:ACTIVE|PENDING) TOTAL|PERSISTENT STORAGE"
_HEADING = rf' *+(?:{_TITLES}|"[^"\n]++" ++").*+'
LINES = re.compile(
    rf"\n(?:{_NODE}|{_HEADING})(?:\n++(?:{_NODE}|{_HEADING}|{_TOTALS}|{_POOL})(?![^\n]))*".encode()
)
_OLD_ROW = rf" *+(used|pending|available|node)((?: ++(?:{_NUMBER}|N/A)){{4,5}}) *+"
OLD_LINES = re.compile(rf"\n *+type ++cpu ++gpu ++ram .*+(?:\n{_OLD_ROW})+".encode())


def read(saved: Saved, block: Block) -> bool:
    nodes, storage, heading = [], {}, ""
    totals: dict[str, tuple[Reservation, ...]] = {"ACTIVE": (), "PENDING": ()}
    for line in block.lines():
        if row := re.fullmatch(_NODE, line):
            cells = [cell.strip('"').split("/") for cell in row[2].split()]
            total, free = (_resources(cell[place] for cell in cells) for place in (0, 1))
            nodes.append(OfferedNode(name=row[1], allocatable=total, available=free))
        elif row := re.fullmatch(_POOL, line):
            storage[row[1]] = _amount(row[2], _GIB)
        elif re.fullmatch(_TOTALS, line):
            totals[heading] = (Reservation(resources=_resources(line.split())),)
        elif "TOTAL" in line:
            heading = line.split()[0]
    if nodes:
        status = ProviderStatus(
            nodes=tuple(nodes), storage=storage, active=totals["ACTIVE"], pending=totals["PENDING"]
        )
        has_totals = b"ACTIVE TOTAL" in block.text and b"PENDING TOTAL" in block.text
        saved.add_snapshot(status, block, whole=False, reservations=has_totals)
    return bool(nodes)


def read_old(saved: Saved, block: Block) -> bool:
    """It gives only what is available, and no names."""
    rows = (line.replace("N/A", "0").split() for line in block.lines())
    nodes = [OfferedNode(name=None, available=_resources(r[1:])) for r in rows if r[0] == "node"]
    if nodes:
        saved.add_snapshot(ProviderStatus(nodes=tuple(nodes)), block, whole=False)
    return bool(nodes)


def _resources(figures: Iterable[str]) -> Resources:
    scaled = zip(_SCALES.items(), figures, strict=False)
    return Resources(**{name: _amount(figure, scale) for (name, scale), figure in scaled})


def _amount(figure: str, scale: int) -> int:
    amount = max(-(2**65), min(int(Decimal(figure) * scale), 2**65))
    # Near 2**64 a float is off by a few cores, so it must be seen to be rounded. In GiB it is not.
    return int(Decimal(repr(float(amount)))) if amount >= 2**63 and scale != _GIB else amount
