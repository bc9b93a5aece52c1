"""A lease: one namespace, its pods, and what is remembered of their exits."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from akash_ext.facts.pods import Exit, Pod


class LeaseId(Struct, frozen=True, kw_only=True, gc=False):
    """Read from the namespace's labels, which a tenant cannot set."""

    owner: str
    dseq: int
    gseq: int
    oseq: int
    provider: str

    def __str__(self) -> str:
        return f"{self.owner}/{self.dseq}/{self.gseq}/{self.oseq}"


class Lease(Struct, frozen=True, kw_only=True):
    namespace: str
    id: LeaseId | None = None
    """`None` for pods from a file that lacks their namespace."""
    pods: tuple[Pod, ...] = ()
    """All that have not ended, and the newest few that have."""
    dead_pods: int = 0
    """How many ended pods exist, listed in `pods` or not."""
    history: tuple[Exit, ...] = ()
    """The newest exits of each service, oldest first. It outlives the pods."""
    exit_counts: Mapping[str, int] = {}
    """All exits by service, with those dropped from `history` and those that only a count shows."""
    ended_at: datetime | None = None
    """When its namespace was seen to go."""
