"""The files that a page of the docs spells out: code blocks whose first line is `# name`."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def write_files_of(page, folder):
    blocks = re.findall(r"(?ms)^```\w+\n# (\S+)\n(.*?)^```", (ROOT / page).read_text())
    for name, text in blocks:
        (folder / name).write_text(text)
    return [name for name, _ in blocks]
