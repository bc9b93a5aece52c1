"""The errors in saved logs and Events, each with what it means."""

import re
from collections.abc import Iterator

from akash_ext import Cluster, Finding, LoggedError, Paste
from akash_ext_saved_output.gpus import is_withdrawal
from akash_ext_saved_output.meanings import CRASHES, DECLINES, MEANINGS, Meaning

_SAYS = {"kubernetes": "Kubernetes warns", "helm": "Helm gives the state"}


def logged_errors(paste: Paste, cluster: Cluster) -> Iterator[Finding]:
    """One finding for each meaning, quoting its last line."""
    # The broadcaster repeats the error of an order, which has a finding of its own.
    orders = (*cluster.orders, *(cluster.bidding.unclosed if cluster.bidding else ()))
    of_orders = {order.detail for order in orders}
    groups: dict[tuple[str, bool, Meaning], list[LoggedError]] = {}
    for error in paste.errors:
        if not is_withdrawal(error) and error.text.partition(": ")[2] not in of_orders:
            groups.setdefault((error.program, error.fatal, _meaning(error)), []).append(error)
    for number, ((_, fatal, meaning), errors) in enumerate(groups.items()):
        yield (_crash if fatal else _error)(errors, meaning, f"{number:04}")


def declined_orders(cluster: Cluster) -> Iterator[Finding]:
    """For the reasons that are no fault, which people take for one."""
    bidding = cluster.bidding
    for reason, meaning in DECLINES.items():
        if bidding and not bidding.bid and (count := bidding.declined.get(reason)):
            yield Finding(
                code="logged-error",
                severity=meaning.severity,
                key=reason,
                message=f"The provider declined {count:,} order{'s' * (count != 1)} "
                f"({bidding.latest[reason].detail or reason}). {meaning.text}",
                advice=meaning.advice,
                details={"program": "provider", "count": count},
                sources=(),
            )


def _meaning(error: LoggedError) -> Meaning:
    meanings = CRASHES if error.fatal else MEANINGS[error.program]
    return next(meaning for meaning in meanings if re.search(meaning.sign, error.text))


def _crash(errors: list[LoggedError], meaning: Meaning, key: str) -> Finding:
    return Finding(
        code="program-crashed",
        severity=meaning.severity,
        key=key,
        message=f"The {errors[-1].program} crashed{_quoted(errors)} {meaning.text}".strip(),
        advice=meaning.advice,
        details=_details(errors),
        sources=(),
    )


def _error(errors: list[LoggedError], meaning: Meaning, key: str) -> Finding:
    last = errors[-1]
    says = _SAYS.get(last.program, f"The {last.program} logs")
    return Finding(
        code="logged-error",
        severity=meaning.severity,
        key=key,
        message=f"{says}{_quoted(errors)} {meaning.text}",
        advice=meaning.advice.replace("SUBJECT", last.subject or "NAME"),
        details=_details(errors),
        sources=(),
    )


def _quoted(errors: list[LoggedError]) -> str:
    last, count = errors[-1], sum(error.count for error in errors)
    about = f" for {last.subject}" if last.subject else ""
    return f'{about}: "{last.text}"' + (f" (the last of {count:,})." if count > 1 else ".")


def _details(errors: list[LoggedError]) -> dict[str, object]:
    return {
        "program": errors[-1].program,
        "count": sum(error.count for error in errors),
        "errors": [error.text for error in errors],
    }
