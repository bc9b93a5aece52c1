"""From a bearer token to claims that can be trusted."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

import msgspec

from akash_ext.text import clip, printable
from akash_ext.web.tenant.claims import Claims
from akash_ext.web.tenant.signature import SIGNED_BYTES, is_signed_by

T = TypeVar("T")


class BadToken(ValueError):
    """The text tells the bearer what is wrong."""


class _Header(msgspec.Struct):
    alg: str


def verify(token: str, now: datetime) -> Claims:
    """Raises `BadToken`, and nothing else, whatever the text."""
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
        # The decoder skips what it does not know, which would give a token many spellings.
        if urlsafe_b64encode(data).rstrip(b"=").decode() == part:
            return data
    raise BadToken("the token is not a JWT: a part is not unpadded base64url")


def _read(data: bytes, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = clip(printable(str(error)), 200)
        raise BadToken(f"the token's {what} is not valid: {cause}") from None
