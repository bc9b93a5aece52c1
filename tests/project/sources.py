"""Reading the project's own files."""

import re
from importlib.metadata import entry_points
from pathlib import Path

import msgspec

from akash_ext.config import ConfigFile

ROOT = Path(__file__).parents[2]


def finding_codes(*folders):
    files = (
        path
        for folder in folders or ("akash_ext", "plugins")
        for path in (ROOT / folder).rglob("*.py")
    )
    pattern = re.compile(r'\bcode="([a-z-]+)"(?: if .* else "([a-z-]+)")?')
    found = (pair for path in files for pair in pattern.findall(path.read_text()))
    return {code for pair in found for code in pair if code}


def built_ins():
    points = entry_points(group="akash_ext")
    return {point.name: point.load() for point in points if point.dist.name == "akash-ext"}


def settings():
    """Each table of `config.toml`, with the type of its settings."""
    tables = {f.name: f.type for f in msgspec.structs.fields(ConfigFile) if f.name != "plugins"}
    return tables | {f"plugins.{name}": shape for name, shape in built_ins().items()}
