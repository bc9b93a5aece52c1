"""Known faults of the installed release, and the release that fixes each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from akash_ext import Cluster, Finding

Version = tuple[int, ...]
# Nothing is known about later releases.
_NEWEST_KNOWN: Version = (0, 16, 5)
_TAG = re.compile(r":v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})[^/]*$")


class _Fault(NamedTuple):
    text: str
    since: Version = (0, 0, 0)
    fixed_in: Version | None = None
    last_seen: Version = _NEWEST_KNOWN

    def is_in(self, version: Version) -> bool:
        is_fixed = self.fixed_in and version >= self.fixed_in
        return self.since <= version <= self.last_seen and not is_fixed


_PROVIDER_FAULTS = (
    _Fault("a count below zero is offered as 18446744073709551615", fixed_in=(0, 10, 6)),
    _Fault("a dropped reservation stays unavailable until the next snapshot"),
    _Fault("it keeps every REST request in memory", since=(0, 5, 0), last_seen=(0, 16, 2)),
)
_OPERATOR_FAULTS = (
    _Fault("it cannot be made to push a snapshot reliably", fixed_in=(0, 5, 12)),
    _Fault("it counts a node's GPUs only once, so 0 can stay", fixed_in=(0, 6, 5)),
    _Fault("rejected pods hold capacity even after it restarts", fixed_in=(0, 6, 7)),
    _Fault(
        "it takes a whole core off its count for each deleted pod",
        since=(0, 6, 9),
        last_seen=(0, 16, 2),
    ),
)


def known_faults(cluster: Cluster) -> Iterator[Finding]:
    """Reports known faults, but only in `check`, since they are no incident."""
    for program, pod, faults in (
        ("provider", cluster.provider_pod, _PROVIDER_FAULTS),
        ("inventory operator", cluster.inventory_operator, _OPERATOR_FAULTS),
    ):
        if cluster.paste and program in cluster.paste.versions:
            yield from _faults_of(program, f":{cluster.paste.versions[program]}", faults)
        elif pod and cluster.one_pass and cluster.knows("state"):
            yield from _faults_of(program, pod.image.partition("@")[0], faults)


def _faults_of(program: str, image: str, faults: tuple[_Fault, ...]) -> Iterator[Finding]:
    if not (tag := _TAG.search(image)):
        return
    if (version := tuple(map(int, tag.groups()))) > _NEWEST_KNOWN:
        yield Finding(
            code="release-unknown",
            title="The installed release is newer than akash-ext knows",
            severity="info",
            key=program,
            message=f"The {program} {_format_version(version)} is newer than any release that "
            f"akash-ext knows. The newest is {_format_version(_NEWEST_KNOWN)}.",
            advice="Upgrade akash-ext. Until then, it may misread that release's log or figures.",
            details={"version": _format_version(version)},
        )
    if not (has := [fault for fault in faults if fault.is_in(version)]):
        return
    best = max((fault.fixed_in for fault in has if fault.fixed_in), default=None)
    described = "; ".join(map(_describe, has))
    yield Finding(
        code="release-faults",
        title="An installed release has known faults",
        severity="info",
        key=program,
        message=f"The {program} {_format_version(version)} has known faults: {described}.",
        advice=f"Upgrade it to {_format_version(best)} or later."
        if best
        else "No upgrade fixes them yet.",
        details={"version": _format_version(version)},
    )


def _describe(fault: _Fault) -> str:
    fix = f"fixed in {_format_version(fault.fixed_in)}" if fault.fixed_in else "not fixed yet"
    return f"{fault.text} ({fix})"


def _format_version(version: Version) -> str:
    return "v" + ".".join(map(str, version))
