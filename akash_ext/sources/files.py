"""PLACEHOLDER: saved files as facts."""

import os
from collections.abc import Iterable

from akash_ext.sources.world import World


def load_files(world: World, paths: Iterable[str | os.PathLike[str]]) -> None:
    """Raises `InputError`, naming the file."""
