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
    return {code for path in files for code in re.findall(r'\bcode="([a-z-]+)"', path.read_text())}


def built_ins():
    points = entry_points(group="akash_ext")
    return {point.name: point.load() for point in points if point.dist.name == "akash-ext"}


def settings():
    """Each table of `config.toml`, with the type of its settings."""
    tables = {f.name: f.type for f in msgspec.structs.fields(ConfigFile) if f.name != "plugins"}
    return tables | {f"plugins.{name}": shape for name, shape in built_ins().items()}
