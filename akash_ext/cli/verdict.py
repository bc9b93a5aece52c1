"""What `check` concludes: what could not be read, and a last line."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

from akash_ext.api.facts import Source
from akash_ext.api.helpers import counted
from akash_ext.api.report import PROSE, Report, Unread
from akash_ext.cli.layout import heading, paragraph

_SHOWN = 10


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


def unread(report: Report) -> Iterator[str]:
    """Each cause once for each file."""
    places: dict[tuple[str, str], list[Unread]] = {}
    for each in report.unread:
        places.setdefault((each.file, each.why), []).append(each)
    for (file, why), blocks in islice(places.items(), _SHOWN):
        yield from paragraph(f"{file}{_lines(blocks)}: {why}", "Not read: ")
    if len(places) > _SHOWN:
        yield f"And {len(places) - _SHOWN:,} more; --json lists them all."


def _lines(blocks: list[Unread]) -> str:
    ends = (dict.fromkeys((str(b.first_line), str(b.last_line))) for b in blocks if b.first_line)
    if not (spans := list(map("-".join, ends))):
        return ""
    more = f" and {counted(len(spans) - _SHOWN, 'more place')}" if len(spans) > _SHOWN else ""
    listed = ", ".join(spans[:_SHOWN])
    return f", line{'s' * (not listed.isdigit())} {listed}{more}"


def summary(report: Report) -> Iterator[str]:
    sources = report.cluster.sources
    if _sees_nothing(sources) and not (report.findings or report.read):
        return
    counts = Counter(finding.severity for finding in report.findings)
    by_severity = ", ".join(f"{count:,} {severity}" for severity, count in counts.items())
    found = (
        f"{counted(len(report.findings), 'finding')}: {by_severity}" if counts else "No findings"
    )
    read = ", ".join(source.name for source in sources.values() if source.state == "ok")
    if not report.read:
        yield from paragraph(f"{found}. Sources read: {read or 'none'}.")
        return
    blocks = sum(each.why != PROSE for each in report.unread)
    rest = f"{counted(blocks, 'block')} could not be read." if blocks else ""
    covers = "" if counts else "That says nothing of what the input does not show."
    yield from paragraph(f"{found}. Read: {', '.join(report.read)}. {rest or covers}")


def _sees_nothing(sources: Mapping[str, Source]) -> bool:
    return all(source.state != "ok" or source.is_poll for source in sources.values())
