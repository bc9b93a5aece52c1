"""What `check` concludes: what could not be read, and a last line."""

from collections import Counter
from collections.abc import Iterator, Mapping

from akash_ext.cli.layout import counted, heading, paragraph
from akash_ext.facts import Source
from akash_ext.report import Report


def unknown_sources(sources: Mapping[str, Source]) -> Iterator[str]:
    """Each cause once. Without a cluster, its own error explains all the others."""
    unknown = [source for source in sources.values() if source.state == "unknown"]
    if unknown and _sees_nothing(sources):
        yield heading(f"Cannot read the cluster: {unknown[0].error}")
        return
    by_cause: dict[str | None, list[str]] = {}
    for source in unknown:
        by_cause.setdefault(source.error, []).append(source.name)
    for cause, names in by_cause.items():
        yield from paragraph(f"{', '.join(names)}: {cause}", "Unknown: ")


def summary(report: Report) -> Iterator[str]:
    sources = report.cluster.sources
    if _sees_nothing(sources) and not report.findings:
        return
    counts = Counter(finding.severity for finding in report.findings)
    by_severity = ", ".join(f"{count:,} {severity}" for severity, count in counts.items())
    found = (
        f"{counted(len(report.findings), 'finding')}: {by_severity}" if counts else "No findings"
    )
    read = ", ".join(source.name for source in sources.values() if source.state == "ok")
    yield from paragraph(f"{found}. Sources read: {read or 'none'}.")


def _sees_nothing(sources: Mapping[str, Source]) -> bool:
    return all(source.state != "ok" or source.is_poll for source in sources.values())
