"""Reading the project's own files."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def finding_codes(*folders):
    files = (
        path
        for folder in folders or ("akash_ext", "plugins")
        for path in (ROOT / folder).rglob("*.py")
    )
    return {code for path in files for code in re.findall(r'\bcode="([a-z-]+)"', path.read_text())}
