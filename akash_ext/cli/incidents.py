"""The incidents of `check`: each cause in full, and its consequences in a line or two."""

from collections import Counter
from collections.abc import Iterator

from akash_ext.alerts.availability import GpuAvailability
from akash_ext.alerts.grouping import asks_for_cordon, by_cause
from akash_ext.alerts.summary import cordon_line
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import Finding
from akash_ext.api.report import Report
from akash_ext.cli.layout import heading, paragraph

COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}
_SHOWN_PER_CODE = 20


def sections(report: Report) -> Iterator[list[str]]:
    """One section each."""
    seen: Counter[str] = Counter()
    availability = GpuAvailability()
    for lead, *rest in by_cause(report.findings, report.cluster, report.now):
        seen[lead.code] += 1
        if seen[lead.code] <= _SHOWN_PER_CODE:
            done = _done([lead, *rest], report.cluster, availability)
            yield [*_lead(lead, done, report.cluster), *_consequences(rest)]
    for code, count in seen.items():
        if count > _SHOWN_PER_CODE:
            yield paragraph(f"And {count - _SHOWN_PER_CODE:,} more {code}; --json lists them all.")


def _done(findings: list[Finding], cluster: Cluster, availability: GpuAvailability) -> str:
    node = cluster.nodes.get(findings[0].node or "")
    if not (node and node.name and any(map(asks_for_cordon, findings))):
        return ""
    availability.update(cluster)
    return cordon_line(node, availability.by_node[node.name], cluster, None)


def _lead(finding: Finding, done: str, cluster: Cluster) -> Iterator[str]:
    title = f"{finding.severity.upper()} {finding.code}"
    if finding.node:
        title += f" on {finding.node}"
    if finding.namespace:
        lease = cluster.leases.get(finding.namespace)
        title += f" in lease {lease.brief}" if lease else f" in {finding.namespace}"
    yield from (heading(line, COLOURS[finding.severity]) for line in paragraph(title))
    yield from paragraph(done, "  State:   ")
    yield from paragraph(finding.message, "  Cause:   ")
    yield from paragraph(finding.advice, "  Next:    ")
    yield from paragraph(", ".join(finding.actions), "  Actions: ")


def _consequences(findings: list[Finding]) -> Iterator[str]:
    """The first of each code, but every failed card."""
    alike: dict[tuple[str, str | None], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.code, finding.impact.failed_card), []).append(finding)
    if alike:
        yield "  With it (--json has each in full):"
    for first, *more in alike.values():
        times = f" ({len(more) + 1:,} times)" if more else ""
        advice = f" {first.advice}" if first.escalate else ""
        yield from paragraph(f"{first.code}{times}: {first.message}{advice}", "    - ")
