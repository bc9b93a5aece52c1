"""The faults of the installed release that akash-ext has met, and the release that mends each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from akash_ext import Cluster, Finding

Version = tuple[int, ...]
_NEWEST_READ: Version = (0, 16, 2)
_TAG = re.compile(r":v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})[^/]*$")


class _Fault(NamedTuple):
    text: str
    since: Version = (0, 0, 0)
    mended_in: Version | None = None


_OF_THE_PROVIDER = (
    _Fault("a count below zero is offered as 18446744073709551615", mended_in=(0, 10, 6)),
    _Fault("a dropped reservation stays off sale until the next snapshot"),
    _Fault("it keeps every REST request in memory", since=(0, 5, 0)),
)
_OF_THE_OPERATOR = (
    _Fault("it cannot be made to push a snapshot reliably", mended_in=(0, 5, 12)),
    _Fault("it counts a node's GPUs only once, so 0 can stay", mended_in=(0, 6, 5)),
    _Fault("rejected pods hold capacity even after it restarts", mended_in=(0, 6, 7)),
    _Fault("it takes a whole core off its count for each deleted pod", since=(0, 6, 9)),
)


def known_faults(cluster: Cluster) -> Iterator[Finding]:
    """Only in a live `check`, or where a file lists the releases: they are no incident."""
    for program, pod, faults in (
        ("provider", cluster.provider_pod, _OF_THE_PROVIDER),
        ("inventory operator", cluster.inventory_operator, _OF_THE_OPERATOR),
    ):
        if cluster.paste and program in cluster.paste.versions:
            yield from _of(program, f":{cluster.paste.versions[program]}", faults)
        elif pod and cluster.one_pass and cluster.knows("state"):
            yield from _of(program, pod.image.partition("@")[0], faults)


def _of(program: str, image: str, faults: tuple[_Fault, ...]) -> Iterator[Finding]:
    tag = _TAG.search(image)
    if not tag or (version := tuple(map(int, tag.groups()))) > _NEWEST_READ:
        return
    has = [f for f in faults if f.since <= version and (not f.mended_in or version < f.mended_in)]
    if not has:
        return
    best = max((fault.mended_in for fault in has if fault.mended_in), default=None)
    yield Finding(
        code="release-faults",
        severity="info",
        key=program,
        message=f"The {program} {_spelt(version)} has known faults: {'; '.join(map(_told, has))}.",
        advice=f"Upgrade it to {_spelt(best)} or later." if best else "No upgrade mends them yet.",
        details={"version": _spelt(version)},
    )


def _told(fault: _Fault) -> str:
    mended = fault.mended_in
    return f"{fault.text} ({f'mended in {_spelt(mended)}' if mended else 'not mended yet'})"


def _spelt(version: Version) -> str:
    return "v" + ".".join(map(str, version))
