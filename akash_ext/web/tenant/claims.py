"""What a token claims, and what that lets its bearer see. The rules are the provider's own."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

Address = Annotated[str, Meta(pattern=r"\Aakash1[a-z0-9]{38}\Z")]
Scope = Literal[
    "send-manifest",
    "get-manifest",
    "logs",
    "shell",
    "events",
    "status",
    "restart",
    "hostname-migrate",
    "ip-migrate",
    "attestation",
]
_Level = Literal["full", "scoped", "granular"]
_Time = Annotated[float, Meta(ge=0)]
_Sequence = Annotated[int, Meta(ge=0, lt=2**32)]


class Grant(Struct, frozen=True):
    """The services of one lease whose status a token shows."""

    everything: bool = False
    services: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return self.everything or bool(self.services)

    def __contains__(self, service: object) -> bool:
        return self.everything or service in self.services


EVERYTHING = Grant(everything=True)


class Deployment(Struct, frozen=True, kw_only=True):
    dseq: Annotated[int, Meta(ge=1)]
    gseq: _Sequence = 0
    oseq: _Sequence = 0
    scope: tuple[Scope, ...]
    services: tuple[str, ...]

    def __post_init__(self) -> None:
        _require_distinct("scope", self.scope)
        _require_distinct("services", self.services)
        if self.oseq and not self.gseq:
            raise ValueError("oseq needs gseq")

    def covers(self, dseq: int, gseq: int, oseq: int) -> bool:
        return self.dseq == dseq and self.gseq in (0, gseq) and self.oseq in (0, oseq)


class _Access(Struct, frozen=True, kw_only=True):
    access: _Level
    scope: tuple[Scope, ...] | None = None

    @property
    def shows_all(self) -> bool:
        return self.access == "full" or "status" in (self.scope or ())

    def _check(self, parts_name: str, parts: Sequence[object] | None) -> None:
        """Each level takes its own list and no other."""
        if self.access == "scoped":
            _require_distinct("scope", self.scope or ())
        elif self.scope:
            raise ValueError(f"{self.access} access takes no scope")
        if (self.access == "granular") != bool(parts):
            verb = "takes no" if parts else "needs"
            raise ValueError(f"{self.access} access {verb} {parts_name}")


class Permission(_Access, frozen=True, kw_only=True):
    provider: Address
    deployments: tuple[Deployment, ...] | None = None

    def __post_init__(self) -> None:
        self._check("deployments", self.deployments)


class LeaseAccess(_Access, frozen=True, kw_only=True):
    permissions: tuple[Permission, ...] | None = None

    def __post_init__(self) -> None:
        self._check("permissions", self.permissions)
        if self.permissions:
            _require_distinct("providers", [each.provider for each in self.permissions])

    def status_grant(self, dseq: int, gseq: int, oseq: int, provider: str | None) -> Grant:
        """With no `provider`, what it shows at any of them."""
        here = [each for each in self.permissions or () if provider in (None, each.provider)]
        if self.shows_all or any(permission.shows_all for permission in here):
            return EVERYTHING
        named: Iterable[tuple[str, ...]] = (
            deployment.services
            for permission in here
            for deployment in permission.deployments or ()
            if deployment.covers(dseq, gseq, oseq) and "status" in deployment.scope
        )
        return Grant(services=frozenset().union(*named))


class Claims(Struct, frozen=True, kw_only=True):
    iss: Address
    iat: _Time
    nbf: _Time
    exp: _Time
    version: Literal["v1"]
    leases: LeaseAccess


def _require_distinct(name: str, values: Sequence[str]) -> None:
    if not values:
        raise ValueError(f"{name} is empty")
    if len(set(values)) != len(values):
        raise ValueError(f"{name} has a duplicate")
