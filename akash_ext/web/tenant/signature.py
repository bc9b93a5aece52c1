"""Whether an account signed something.

An address is a hash of a public key, and the key can be recovered from a signature. So the chain,
which the provider asks for the key, is not needed.
"""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

import bech32
import msgspec
from btclib_secp256k1.recovery import recover

from akash_ext.errors import ConfigError

_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


def _as_wallets_wrap(data: bytes, signer: str) -> bytes:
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
    "ES256KADR36": _as_wallets_wrap,
}
"""By `alg`: what is signed, given the token's first two parts and its issuer."""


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
    """Empty, and so no key's hash, if the checksum is wrong."""
    _prefix, words = bech32.bech32_decode(address)
    return bytes(bech32.convertbits(words or [], 5, 8, pad=False) or [])
