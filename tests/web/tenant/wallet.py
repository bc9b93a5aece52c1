"""A tenant's key, made at run time. It signs with `cryptography`, and so shares no code with
the verifier."""

import base64
import hashlib
import json
import time

import bech32
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

ORDER = ec.SECP256K1().group_order
ADR36 = (
    '{"account_number":"0","chain_id":"","fee":{"amount":[],"gas":"0"},"memo":"","msgs":'
    '[{"type":"sign/MsgSignData","value":{"data":"%s","signer":"%s"}}],"sequence":"0"}'
)


def encoded(part):
    data = part if isinstance(part, bytes) else json.dumps(part).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Wallet:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256K1())
        point = self._key.public_key().public_bytes(
            serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
        )
        digest = hashlib.new("ripemd160", hashlib.sha256(point).digest()).digest()
        self.address = bech32.bech32_encode("akash", bech32.convertbits(digest, 8, 5))

    def claims(self, now=None, **changes):
        """Good for an hour from `now`. A change to None removes a claim."""
        now = int(now.timestamp() if now else time.time())
        claims = {"iss": self.address, "iat": now, "nbf": now, "exp": now + 3600, "version": "v1"}
        claims |= {"leases": {"access": "full"}, **changes}
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, now=None, *, alg="ES256K", **changes):
        return self.sign({"alg": alg, "typ": "JWT"}, self.claims(now, **changes))

    def sign(self, header, payload, *, high_s=False):
        data = f"{encoded(header)}.{encoded(payload)}"
        message = data
        if isinstance(header, dict) and header.get("alg") == "ES256KADR36":
            message = ADR36 % (base64.b64encode(data.encode()).decode(), self.address)
        der = self._key.sign(message.encode(), ec.ECDSA(hashes.SHA256()))
        r, s = utils.decode_dss_signature(der)
        s = (max if high_s else min)(s, ORDER - s)
        return f"{data}.{encoded(r.to_bytes(32) + s.to_bytes(32))}"


def granular(provider, *deployments):
    """Each deployment shows the status of `web` in 1000 unless it says otherwise."""
    usual = {"dseq": 1000, "scope": ["status"], "services": ["web"]}
    listed = [usual | deployment for deployment in deployments]
    return at_provider(provider, access="granular", deployments=listed)


def at_provider(provider, **permission):
    return {"access": "granular", "permissions": [{"provider": provider, **permission}]}
