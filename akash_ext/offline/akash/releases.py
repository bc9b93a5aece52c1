"""Which release is installed, from `helm list` or a table of pods and their images."""

import re
from typing import Literal

from akash_ext.api.facts import LoggedError
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved

_RELEASE = (
    r"[ \t]*+(?P<name>[a-z][\w.-]*+)[ \t]++\S++[ \t]++\d++[ \t]++\d{4}-\d\d-\d\d [\d:.]++ \S++ \S++"
    r"[ \t]++(?P<state>[a-z-]++)[ \t]++(?P<chart>\S++)[ \t]*+v?(?P<version>\S*+).*+"
)
HELM = re.compile(rb"(?:\nNAME[ \t]++NAMESPACE[ \t]++REVISION.*+)?(?:\n%b)+" % _RELEASE.encode())
_IMAGE = r" *+(?P<name>[a-z][a-z0-9-]*+) ++[\w.-]++/[\w./-]++:v?(?P<version>\S++) *+(?![^\n])"
IMAGES = re.compile(rb"(?:\nNAME ++IMAGE.*+)?(?:\n%b)+" % _IMAGE.encode())
_Program = Literal["provider", "inventory operator"]
_CHARTS: dict[_Program, str] = {
    "provider": r"(akash-)?provider-\d",
    "inventory operator": r"(akash-)?inventory-operator-\d",
}
_PODS: dict[_Program, str] = {
    "provider": r"akash-provider-\d",
    "inventory operator": r"operator-inventory-(?!hardware)",
}


def read_helm(saved: Saved, block: Block) -> bool:
    for row in filter(None, map(re.compile(_RELEASE).match, block.lines())):
        saved.versions |= _versions(_CHARTS, row["chart"], row["version"])
        if row["state"] != "deployed":
            saved.add_error(LoggedError(program="helm", text=row["state"], subject=row["name"]))
    return True


def read_images(saved: Saved, block: Block) -> bool:
    versions: dict[str, str] = {}
    for row in filter(None, map(re.compile(_IMAGE).match, block.lines())):
        versions |= _versions(_PODS, row["name"], row["version"])
    saved.versions |= versions
    return bool(versions)


def _versions(programs: dict[_Program, str], name: str, version: str) -> dict[str, str]:
    return {program: version for program, named in programs.items() if re.match(named, name)}
