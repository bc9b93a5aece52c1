"""The incidents of `check`."""

from collections import Counter
from collections.abc import Iterator

from akash_ext.cli.layout import heading, paragraph
from akash_ext.findings import Finding
from akash_ext.report import Report

COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}
_SHOWN_PER_CODE = 20


def sections(report: Report) -> Iterator[list[str]]:
    """One section each."""
    seen: Counter[str] = Counter()
    for finding in report.findings:
        seen[finding.code] += 1
        if seen[finding.code] <= _SHOWN_PER_CODE:
            yield list(_finding(finding))
    for code, count in seen.items():
        if count > _SHOWN_PER_CODE:
            yield paragraph(f"And {count - _SHOWN_PER_CODE:,} more {code}; --json lists them all.")


def _finding(finding: Finding) -> Iterator[str]:
    title = f"{finding.severity.upper()} {finding.code}"
    title += f" on {finding.node}" * bool(finding.node)
    title += f" in {finding.namespace}" * bool(finding.namespace)
    yield from (heading(line, COLOURS[finding.severity]) for line in paragraph(title))
    yield from paragraph(finding.message, "  Cause:   ")
    yield from paragraph(finding.advice, "  Next:    ")
    yield from paragraph(", ".join(finding.actions), "  Actions: ")
