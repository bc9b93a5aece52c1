"""Each parser that we wrote, as a function of bytes that may raise nothing but `InputError`."""

import json
from datetime import datetime
from functools import cache

from akash_ext import Config
from akash_ext.cli.check import _sections
from akash_ext.hooks.loader import load_plugins
from akash_ext.kube.store import Store
from akash_ext.loop import evaluate_once
from akash_ext.offline.blocks import Block
from akash_ext.offline.formats import FORMATS, Excerpt
from akash_ext.offline.loading import load
from akash_ext.offline.merging import Saved
from akash_ext.offline.reading import read_file
from akash_ext.offline.splitting import split_parts
from akash_ext.offline.text import clean
from akash_ext.sources.gpus.nvidia_smi import read_nvidia_smi
from akash_ext.sources.gpus.saved_log import read_kernel_report
from akash_ext.sources.provider.saved_log import read_provider_log
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES
from tests.sources.files.inputs import EVERY_KIND, NOW
from tests.sources.files.pastes import CASES

SEEDS = [text.encode() for text in (*EVERY_KIND.values(), *(c.text for c in CASES.values()))]
_NOW = datetime.fromisoformat(NOW)


@cache
def _plugins():
    return load_plugins(Config(), {})


def _loaded(data):
    saved, world, store = Saved(_NOW), World(Config(), lambda: _NOW, SOURCES), Store(SHAPES)
    read_file(saved, "input", iter([data]))
    load(saved, world, store)
    return world, store


def check(data):
    """All the way to the output."""
    report = evaluate_once(Config(), _plugins(), *_loaded(data))
    assert not [finding for finding in report.findings if finding.code == "plugin-failed"]
    json.dumps(report.as_dict())
    return [list(section) for section in _sections(report)]


def excerpts(data):
    """Each reader of a table, a description or a piece, on all the lines that it would take."""
    saved, block = Saved(_NOW), Block("input", 1, b"\n" + clean(data))
    for form in FORMATS:
        if isinstance(form, Excerpt):
            for _, excerpt in block.parts(form.lines):
                form.read(saved, excerpt)


TARGETS = {
    "check": check,
    "paste": _loaded,
    "excerpts": excerpts,
    "documents": lambda data: list(split_parts(clean(data))),
    "provider-log": lambda data: read_provider_log([data + b"\n"]),
    "kernel-log": lambda data: read_kernel_report([data + b"\n"]),
    "nvidia-smi": lambda data: read_nvidia_smi(data.decode(errors="replace")),
}
