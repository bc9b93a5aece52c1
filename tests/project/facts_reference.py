"""docs/facts.md, from the types' source. `python -m tests.project.facts_reference` writes it."""

import ast
import re
from itertools import pairwise

import akash_ext

from .sources import ROOT

PAGE = ROOT / "docs/facts.md"
_OPENING = """\
# Facts and results, field by field

What [hooks](hooks.md) get and give. All are frozen, and come from `akash_ext`. Times have a zone.
This page is made from the source by `python -m tests.project.facts_reference`.
"""
_FIRST = ("Cluster", "Node", "Lease", "Pod", "Exit", "Resources", "Finding")


def reference():
    modules = ("facts.py", "agent_facts.py", "chain_facts.py", "reboots.py", "findings.py")
    files = (ROOT / "akash_ext/api" / name for name in modules)
    texts = [file.read_text() for file in files]
    body = [node for text in texts for node in ast.parse(text).body]
    classes = {n.name: n for n in body if isinstance(n, ast.ClassDef)}
    names = [name for name in dict.fromkeys((*_FIRST, *classes)) if name in akash_ext.__all__]
    sections = (_section(classes[name]) for name in names)
    return "\n".join([_OPENING, *sections, _choices(body)])


def _section(cls):
    rows = []
    for member, after in pairwise([*cls.body, None]):
        if isinstance(member, ast.AnnAssign):
            said = after.value.value if isinstance(after, ast.Expr) else ""
            rows.append((member.target.id, member.annotation, said))
        elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            parameters = ast.unparse(member.args).removeprefix("self").removeprefix(", ")
            call = "" if member.decorator_list else f"({re.sub(r': [^,=]+', '', parameters)})"
            rows.append((member.name + call, member.returns, ast.get_docstring(member) or ""))
    lines = [f"| `{name}` | {_code(type)} | {_one_line(said)} |" for name, type, said in rows]
    about = [_one_line(said), ""] if (said := ast.get_docstring(cls)) else []
    return "\n".join(
        [f"## {cls.name}", "", *about, "| Name | Type | |", "|---|---|---|", *lines, ""]
    )


def _choices(body):
    aliases = (n for n in body if isinstance(n, ast.Assign))
    kinds = (n for n in aliases if isinstance(n.value, ast.Subscript | ast.BinOp))
    rows = (
        f"| `{n.targets[0].id}` | {_code(n.value)} |" for n in kinds if n.targets[0].id[0] != "_"
    )
    return "\n".join(["## Choices", "", "| Name | One of |", "|---|---|", *rows, ""])


def _code(node):
    text = re.sub(r"^'(\w+)'$|^Literal\[(.*)\]$", r"\1\2", ast.unparse(node))
    return "`" + text.replace("|", "\\|") + "`"


def _one_line(text):
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(reference())
