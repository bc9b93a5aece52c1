"""Verifying a tenant's Akash JWT, and what its claims allow. The rules are the provider's own.

An address is a hash of a public key, and the key can be recovered from a signature. So, unlike the
provider, we need not ask the chain for the key.
"""

import hashlib
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Literal, TypeVar

import bech32
import msgspec
from btclib_secp256k1.recovery import recover
from msgspec import Meta, Struct

from akash_ext.errors import ConfigError
from akash_ext.text import clip, printable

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
_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
T = TypeVar("T")


class Grant(Struct, frozen=True):
    """The services of one lease whose status a token may read."""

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
        """Checks that the access level has the list that it needs, and no other."""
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
        """Returns the services that the token may read; at any provider if `provider` is `None`."""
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


def _adr36_transaction(data: bytes, signer: str) -> bytes:
    """ADR-36: a browser wallet signs data only inside a transaction that no chain would accept."""
    value = {"data": b64encode(data).decode(), "signer": signer}
    transaction = {
        "account_number": "0",
        "chain_id": "",
        "fee": {"amount": [], "gas": "0"},
        "memo": "",
        "msgs": [{"type": "sign/MsgSignData", "value": value}],
        "sequence": "0",
    }
    return msgspec.json.encode(transaction, order="sorted")


SIGNED_BYTES: Mapping[str, Callable[[bytes, str], bytes]] = {
    "ES256K": lambda data, _signer: data,
    "ES256KADR36": _adr36_transaction,
}
"""For each `alg`, a function from the token's first two parts and its issuer to the signed bytes.
"""


def is_signed_by(address: str, message: bytes, signature: bytes) -> bool:
    # Anyone can turn a signature into its high-S twin, so Cosmos accepts only the low one.
    if len(signature) != 64 or int.from_bytes(signature[32:]) > _CURVE_ORDER // 2:
        return False
    for recovery_id in (0, 1):
        with suppress(ValueError):
            key = recover(hashlib.sha256(message).digest(), signature, recovery_id)
            if _ripemd160(hashlib.sha256(key).digest()) == _key_hash(address):
                return True
    return False


def require_ripemd160(setting: str) -> None:
    try:
        _ripemd160(b"")
    except ValueError:
        raise ConfigError(
            f"{setting}: tokens cannot be checked, since this Python's OpenSSL has no RIPEMD-160; "
            "use OpenSSL 3.0.7 or later, or enable its legacy provider"
        ) from None


def _ripemd160(data: bytes) -> bytes:
    return hashlib.new("ripemd160", data).digest()


@lru_cache(maxsize=4096)
def _key_hash(address: str) -> bytes:
    """Returns the key hash in an address, or empty bytes if its checksum is wrong."""
    _prefix, words = bech32.bech32_decode(address)
    return bytes(bech32.convertbits(words or [], 5, 8, pad=False) or [])


class BadToken(ValueError):
    """An invalid token. The message is returned to the client."""


class _Header(msgspec.Struct):
    alg: str


def verify(token: str, now: datetime) -> Claims:
    """Returns a token's verified claims. Any invalid input raises `BadToken`, and nothing else."""
    parts = token.split(".")
    if len(parts) != 3:
        raise BadToken("the token is not a JWT: it does not have three parts")
    header, payload, signature = map(_unbase64, parts)
    signed_bytes = SIGNED_BYTES.get(_read(header, _Header, "header").alg)
    if signed_bytes is None:
        raise BadToken(f"the token's alg must be {' or '.join(SIGNED_BYTES)}")
    claims = _read(payload, Claims, "payload")
    message = signed_bytes(token.rpartition(".")[0].encode(), claims.iss)
    if not is_signed_by(claims.iss, message, signature):
        raise BadToken("the token's signature is not its issuer's")
    if now.timestamp() >= claims.exp:
        raise BadToken("the token has expired")
    if now.timestamp() < max(claims.nbf, claims.iat):
        raise BadToken("the token is not valid yet; check the clock of the machine that made it")
    return claims


def _unbase64(part: str) -> bytes:
    with suppress(ValueError):
        data = urlsafe_b64decode(part + "==")
        # The decoder ignores invalid characters, which would give one token many valid encodings.
        if urlsafe_b64encode(data).rstrip(b"=").decode() == part:
            return data
    raise BadToken("the token is not a JWT: a part is not unpadded base64url")


def _read(data: bytes, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = clip(printable(str(error)), 200)
        raise BadToken(f"the token's {what} is not valid: {cause}") from None
