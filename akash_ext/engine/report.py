"""The result of one pass."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from akash_ext.contract.cluster import Cluster
from akash_ext.contract.findings import Finding
from akash_ext.engine import rows
from akash_ext.facts.pods import Pod


class Report(Struct, frozen=True, kw_only=True):
    now: datetime
    cluster: Cluster
    findings: tuple[Finding, ...]
    """The worst first."""
    pods: tuple[Pod, ...]
    """Every tenant pod."""

    @property
    def exit_status(self) -> int:
        """As `akash-ext check`: 1 for a warning or worse, else 3 if a source is unknown, else 0."""
        if any(finding.severity != "info" for finding in self.findings):
            return 1
        return 3 if any(s.state == "unknown" for s in self.cluster.sources.values()) else 0

    def as_dict(self) -> dict[str, Any]:
        """What `akash-ext check --json` prints."""
        return {
            "format": rows.FORMAT,
            "sources": [rows.source_row(source) for source in self.cluster.sources.values()],
            "findings": [rows.finding_row(finding) for finding in self.findings],
            "pods": [rows.pod_row(pod, self.now) for pod in self.pods],
            "orders": [rows.order_row(order, self.now) for order in self.cluster.orders],
        }
