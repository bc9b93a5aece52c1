"""The incidents of `check`: each cause in full, and its consequences in a line or two."""

from collections import Counter
from collections.abc import Iterator

from akash_ext.alerts.availability import GpuAccount
from akash_ext.alerts.causes import asks_for_cordon
from akash_ext.alerts.grouping import by_cause
from akash_ext.alerts.summary import cordon_line
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import Finding
from akash_ext.api.report import Report
from akash_ext.cli.layout import heading, paragraph
from akash_ext.clock import with_minute_times

COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}
_SHOWN_PER_CODE = 20


def sections(report: Report) -> Iterator[list[str]]:
    """One section each."""
    seen: Counter[str] = Counter()
    account = GpuAccount()
    account.update(report.cluster, report.now, report.findings)
    groups = by_cause(report.findings, report.cluster, report.now, account.losses())
    for lead, *rest in _causes_first(groups):
        seen[lead.code] += 1
        if seen[lead.code] <= _SHOWN_PER_CODE:
            done = _done([lead, *rest], report.cluster, account)
            yield [*_lead(lead, done, report.cluster), *_consequences(rest)]
    for code, count in seen.items():
        if count > _SHOWN_PER_CODE:
            yield paragraph(f"And {count - _SHOWN_PER_CODE:,} more {code}; --json lists them all.")


def _causes_first(groups: list[list[Finding]]) -> Iterator[list[Finding]]:
    """Moves a node's warnings up, to before the first finding that is because of that node."""
    of_node: dict[str | None, list[int]] = {}
    for at, (lead, *_) in enumerate(groups):
        if lead.node and not lead.namespace and lead.severity != "info":
            of_node.setdefault(lead.node, []).append(at)
    order = (
        each
        for at, group in enumerate(groups)
        for each in (*of_node.pop(group[0].impact.because_of, ()), at)
    )
    return (groups[at] for at in dict.fromkeys(order))


def _done(findings: list[Finding], cluster: Cluster, account: GpuAccount) -> str:
    node = cluster.nodes.get(findings[0].node or "")
    if not (node and node.name and any(map(asks_for_cordon, findings))):
        return ""
    return cordon_line(node, account, cluster, None)


def _lead(finding: Finding, done: str, cluster: Cluster) -> Iterator[str]:
    label = f"{finding.code} on {finding.node}" if finding.node else finding.code
    if finding.namespace:
        lease = cluster.leases.get(finding.namespace)
        label += f" in lease {lease.brief}" if lease else f" in {finding.namespace}"
    title = f"{finding.title} ({label})" if finding.title else label
    lines = paragraph(f"{finding.severity.upper()} {title}")
    yield from (heading(line, COLOURS[finding.severity]) for line in lines)
    yield from paragraph(with_minute_times(finding.message), "  Cause:   ")
    yield from paragraph(done, "  State:   ")
    yield from paragraph(finding.advice, "  Next:    ")
    yield from paragraph(", ".join(finding.actions), "  Actions: ")


def _consequences(findings: list[Finding]) -> Iterator[str]:
    """The first of each code, but every failed card."""
    alike: dict[tuple[str, str | None], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.code, finding.impact.failed_card), []).append(finding)
    if alike:
        yield "  Related findings (--json has each in full):"
    for first, *more in alike.values():
        times = f" ({len(more) + 1:,} times)" if more else ""
        advice = f" {first.advice}" if first.escalate else ""
        yield from paragraph(f"{first.code}{times}: {first.message}{advice}", "    - ")
