"""Findings from logged errors and Warning Events. One that we do not know is a warning too."""

import re
from collections.abc import Iterator

from akash_ext import Cluster, Finding, LoggedError, Node, Paste, Pod, counted, listed, sentences
from akash_ext_saved_output.meanings import CRASHES, MEANINGS, Meaning

_TITLES = {
    "kubernetes": "Kubernetes has a Warning Event",
    "helm": "A Helm release is not deployed",
    "": "A log of a tenant or an unknown program has an error",
}
_NEXT_STEPS = {
    "": "It is not quoted, since it may hold a tenant's secrets. If the log is the provider's, "
    "check it again with the command that printed it on the line above.",
    "GPU driver": "See on the node whether every card still answers: nvidia-smi",
    "kernel": "Read the lines around it, on the node: journalctl -k -p warning",
}
_QUOTED, _IN_DETAILS = 5, 100


def logged_errors(paste: Paste, cluster: Cluster, has_cause: bool) -> Iterator[Finding]:
    """Yields one finding for each meaning, and one for each program's unknown errors."""
    groups: dict[tuple[object, Meaning | None], list[LoggedError]] = {}
    for error in _unreported(paste, cluster):
        about = error.subject if error.program in ("kubernetes", "helm") else None
        origin = (error.program, error.fatal, about)
        groups.setdefault((origin, _meaning(error)), []).append(error)
    has_cause |= any(not m or (m.severity != "info" and not m.only_waits) for _, m in groups)
    for number, ((_, meaning), errors) in enumerate(groups.items()):
        if meaning and meaning.only_waits and has_cause:
            meaning = meaning._replace(severity="info", advice="Fix the findings above first.")
        yield _finding(errors, meaning or _unknown(errors[0], cluster), f"{number:04}")
    if paste.torn_down and has_cause:
        yield Finding(
            code="leases-torn-down",
            title="The provider has torn down leases",
            severity="info",
            message=f"Its log shows {counted(len(paste.torn_down), 'lease')} being torn down: "
            f"{listed(paste.torn_down, 50)}.",
            advice="If their tenants did not close them, the findings above are the likely cause.",
            details={"dseqs": list(paste.torn_down)},
            sources=(),
        )


def _unreported(paste: Paste, cluster: Cluster) -> Iterator[LoggedError]:
    """Yields the errors that no other finding accounts for."""
    bidding = cluster.bidding
    # The provider's broadcaster logs an order's error again.
    orders = (*cluster.orders, *((*bidding.unclosed, *bidding.given_up) if bidding else ()))
    order_errors = {order.detail for order in orders if order.detail}
    # A card that has failed makes its driver fail at everything else.
    has_gpu_finding = any(each.impact.pci and each.severity != "info" for each in cluster.findings)
    for error in paste.errors:
        is_echo = error.program == "GPU driver" and has_gpu_finding
        if not (is_echo or is_withdrawal(error) or error.text.partition(": ")[2] in order_errors):
            yield error


def is_withdrawal(error: LoggedError) -> bool:
    return error.program == "device plugin" and "unhealthy" in error.text


def _meaning(error: LoggedError) -> Meaning | None:
    meanings = CRASHES if error.fatal else MEANINGS.get(error.program, ())
    return next((meaning for meaning in meanings if re.search(meaning.pattern, error.text)), None)


def _unknown(error: LoggedError, cluster: Cluster) -> Meaning:
    kind, _, name = (error.subject or "").partition("/")
    advice = _NEXT_STEPS.get(error.program, "See what it affects, on the cluster: akash-ext check")
    if error.fatal:
        advice = "If it keeps crashing, upgrade it or report the trace: kubectl get pods -A"
    elif error.program == "helm":
        advice = f"See why: helm history {error.subject} -n {error.namespace}"
    elif kind == "node":
        advice = f"See more: {Node(name=name).describe_command}"
    elif kind == "pod" and error.namespace:
        advice = f"See more: {Pod(namespace=error.namespace, name=name).describe_command}"
    elif error.program == "kubernetes":
        advice = "See whether it goes on: kubectl get events -A --field-selector type=Warning"
    elif error.program.endswith(" operator"):
        name = f"operator-{error.program.split()[0].lower()}"
        name = cluster.inventory_name if name == "operator-inventory" else name
        advice = (
            "Fix what the first error names. An operator may not recover by itself, so then "
            f"restart it: kubectl -n {cluster.provider_namespace} rollout restart deployment/{name}"
        )
    return Meaning("", "critical" if error.fatal else "warning", "", advice)


def _finding(errors: list[LoggedError], meaning: Meaning, key: str) -> Finding:
    first, count = errors[0], sum(error.count for error in errors)
    verb = "crashed" if first.fatal else "logged an error"
    title = _TITLES.get(first.program, f"The {first.program} {verb}")
    subjects = list(dict.fromkeys(error.subject for error in errors if error.subject))
    about = f" for {listed(subjects, 20)}" if subjects else ""
    texts = list(dict.fromkeys(error.text for error in errors if error.text))
    return Finding(
        code="program-crashed" if first.fatal else "logged-error",
        title=title,
        severity=meaning.severity,
        key=key,
        message=sentences(
            f"{title}{about}"
            + (f" ({first.origin})" if first.origin else "")
            + (":" if texts else "."),
            _quotations(texts),
            f"It failed in {first.frame}." if first.frame else "",
            f"There are {count:,} in all." if count > 1 else "",
            meaning.text,
        ),
        advice=meaning.advice,
        details={"program": first.program, "count": count, "errors": texts[:_IN_DETAILS]},
        sources=(),
    )


def _quotations(texts: list[str]) -> str:
    """Quotes the first errors, which tend to be the cause, and the last."""
    shown = texts if len(texts) <= _QUOTED else [*texts[: _QUOTED - 1], texts[-1]]
    return " Then: ".join(f'"{text}".' for text in shown)
