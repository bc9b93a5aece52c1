"""What import-linter cannot see."""

import re

from .sources import ROOT, finding_codes
from .surface import built_ins

HOST_FILES = sorted((ROOT / "akash_ext").rglob("*.py"))


def test_the_host_names_no_built_in_plugin_and_none_of_their_codes():
    # `notify` is also the name of a hook.
    names = {*built_ins(), *finding_codes("plugins")} - {"notify"}
    named = re.compile(rf"(?<![\w-])({'|'.join(names)})(?![\w-])")
    found = {path.name: named.findall(path.read_text()) for path in HOST_FILES}
    assert {name: words for name, words in found.items() if words} == {}


def test_the_worlds_lock_stays_within_sources():
    users = [path for path in HOST_FILES if "world.lock" in path.read_text()]
    assert users and [path for path in users if "sources" not in path.parts[-3:]] == []
