"""Decoding the keys of `Finding.details` that have a meaning into `Finding.impact`."""

from difflib import SequenceMatcher
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from akash_ext.api.findings import Cordon, Finding, Impact

_KEYS = ("gpus_unsellable", "node", "because_of", "pod", "expires")
_CARD_KEYS = ("pci", "xids")
# The similarity from which another key counts as a typo. `because` and `expired` stay below it.
_TYPO_FROM = {"gpus_unsellable": 0.8, "because_of": 0.9, "expires": 0.9}


def with_impact(finding: Finding, hook: str) -> Finding:
    """Raises `ValueError` for a key that is misspelt, or has a value of the wrong type."""
    details, impact = finding.details, finding.impact
    for key in details:
        if meant := _misspelt_key(key):
            raise ValueError(f"{finding.code} has the detail {key!r}; did you mean {meant!r}?")
    is_about_gpus = "gpus_unsellable" in details
    for key in (*_KEYS, *_CARD_KEYS) if is_about_gpus else _KEYS:
        if details.get(key) is not None:
            impact = _with_key(impact, finding, key)
    # Without `gpus_unsellable` these keys have no fixed type, and only help the page.
    for key in ("pci", "uuid", "resource"):
        if isinstance(details.get(key), str):
            impact = _with_key(impact, finding, key)
    if impact.gpu_fault is None and _implies_gpu_fault(finding, impact, hook):
        impact = replace(impact, gpu_fault=True)
    return finding if impact is finding.impact else replace(finding, impact=impact)


def _with_key(impact: Impact, finding: Finding, key: str) -> Impact:
    field = "because_of" if key == "node" else key
    try:
        decoded = msgspec.convert({field: finding.details[key]}, Impact)
    except msgspec.ValidationError as error:
        cause = str(error).partition(" - at ")[0]
        raise ValueError(f"{finding.code} has a wrong detail {key!r}: {cause}") from None
    return replace(impact, **{field: getattr(decoded, field)})


def _implies_gpu_fault(finding: Finding, impact: Impact, hook: str) -> bool:
    cordons = (request for request in finding.requests if isinstance(request, Cordon))
    takes_gpus = impact.gpus_unsellable or any(cordon.gpus_unusable for cordon in cordons)
    is_fault = impact.failed_card is not None or (hook == "gpu_health" and takes_gpus)
    return is_fault and finding.severity != "info"


@lru_cache(maxsize=1024)
def _misspelt_key(key: str) -> str | None:
    for name, threshold in _TYPO_FROM.items():
        if key != name and SequenceMatcher(None, key[:50].lower(), name).ratio() >= threshold:
            return name
    return None
