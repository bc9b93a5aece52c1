"""A plugin in one file, with no packaging."""

import re
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from itertools import count
from pathlib import Path
from types import ModuleType

from akash_ext.api.hookspecs import PROJECT
from akash_ext.config import Config
from akash_ext.errors import ConfigError
from akash_ext.text import suggestion

_FILE = re.compile(r"\A(.+\.py)(?::(\w+))?\Z")
_numbers = count(1)


def names_a_file(config: Config, name: str) -> bool:
    """A plugin that a wrapper script supplies may have a `file` of its own, such as a log."""
    setting = config.plugins.get(name, {}).get("file")
    return isinstance(setting, str) and bool(_FILE.match(setting))


def load_file(config: Config, name: str) -> object:
    """`file` is `x.py:Class`, or `x.py` for the module's own hooks or its one class with hooks."""
    at = f"{config.origin}: plugins.{name}.file"
    file, wanted = _FILE.findall(config.plugins[name]["file"])[0]
    if not (path := Path(config.folder, file)).is_file():
        raise ConfigError(f"{at}: there is no file {path}")
    module = _run(path)
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__ and _has_hooks(value)
    }
    if wanted and not hasattr(module, wanted):
        raise ConfigError(f"{at}: {file} has no {wanted}; {suggestion(wanted, classes)}")
    if wanted:
        return getattr(module, wanted)
    if len(classes) + _has_hooks(module) > 1:
        named = " or ".join(f'"{file}:{each}"' for each in classes)
        raise ConfigError(f"{at}: it holds several plugins; write {named}")
    return next(iter(classes.values()), module)


def _run(path: Path) -> ModuleType:
    # Under a name of its own, so that a file called json.py replaces nothing.
    name = f"akash_ext_file_{next(_numbers)}"
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec
    # Dataclasses and the types of settings are looked up there.
    sys.modules[name] = module = module_from_spec(spec)
    # From its text: bytecode would be left beside the config, and could be stale.
    exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    return module


def _has_hooks(holder: object) -> bool:
    members = (getattr(holder, name, None) for name in dir(holder))
    return any(isinstance(getattr(each, f"{PROJECT}_impl", None), dict) for each in members)
