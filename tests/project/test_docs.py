"""The documents that tests keep true."""

import inspect
import re

import msgspec
import pytest
import tomli

from akash_ext import Config, load_config
from akash_ext.api import hookspecs

from . import facts_reference
from .sources import ROOT, finding_codes, settings

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]


def test_the_root_config_lists_every_setting_at_its_default():
    written = tomli.loads((ROOT / "config.toml").read_text())
    tables = written | {f"plugins.{name}": table for name, table in written.pop("plugins").items()}
    tables.pop("plugins", None)
    assert tables.keys() == settings().keys()
    for name, shape in settings().items():
        switch = {"enabled": True} if name.startswith("plugins.") else {}
        assert tables[name] == msgspec.json.decode(msgspec.json.encode(shape())) | switch, name
    loaded = load_config(ROOT / "config.toml")
    assert (
        msgspec.structs.replace(loaded, plugins={}, origin=Config().origin, folder=".") == Config()
    )


def test_troubleshooting_has_an_entry_for_every_finding_code_and_no_other():
    entries = re.findall(r"^### `(.+)`\n\n\S", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert sorted(entries) == sorted(finding_codes())


def test_the_reference_of_facts_is_as_the_source():
    assert facts_reference.PAGE.read_text() == facts_reference.reference()


def test_the_table_of_hooks_has_each_with_its_parameters():
    rows = re.findall(r"^\| `(\w+\(.*?\))` \|.*\|.*\|$", (ROOT / "docs/hooks.md").read_text(), re.M)
    parameters = (
        inspect.signature(getattr(hookspecs, hook)).parameters for hook in hookspecs.HOOKS
    )
    assert rows == [
        f"{h}({', '.join(p)})" for h, p in zip(hookspecs.HOOKS, parameters, strict=True)
    ]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
