from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from akash_ext.testing import START
from akash_ext.web.tenant.tokens import BadToken, verify
from tests.rig.objects import PROVIDER
from tests.web.tenant.wallet import ORDER, Wallet, at_provider, encoded, granular

ALGS = ["ES256K", "ES256KADR36"]
NOW = int(START.timestamp())
WALLET = Wallet()
TOKEN = WALLET.token(START, alg="ES256KADR36")
FULL_HERE = {"provider": PROVIDER, "access": "full"}
properties = settings(deadline=None, database=None, max_examples=150)


def refusal(token, now=START):
    with pytest.raises(BadToken) as raised:
        verify(token, now)
    return str(raised.value)


@pytest.mark.parametrize("alg", ALGS)
def test_a_genuine_token_gives_its_issuer(alg):
    # Enough keys to meet both recovery ids.
    for wallet in (Wallet() for _ in range(20)):
        assert verify(wallet.token(START, alg=alg, jti="x"), START).iss == wallet.address


@pytest.mark.parametrize("alg", ALGS)
def test_only_the_issuers_own_low_s_signature_will_do(alg):
    header, claims = {"alg": alg}, WALLET.claims(START)
    first, _, last = WALLET.sign(header, claims).split(".")
    other_alg = {"alg": next(each for each in ALGS if each != alg)}

    for token in (
        WALLET.sign(header, claims, high_s=True),
        Wallet().sign(header, claims),
        f"{first}.{encoded(claims | {'exp': NOW + 9999})}.{last}",
        f"{encoded(other_alg)}.{encoded(claims)}.{last}",
    ):
        assert "signature" in refusal(token)


@pytest.mark.parametrize(
    "signature", [b"", bytes(64), bytes(65), b"\1" * 63, ORDER.to_bytes(32) + (1).to_bytes(32)]
)
def test_what_is_no_signature_is_refused(signature):
    assert "signature" in refusal(f"{TOKEN.rpartition('.')[0]}.{encoded(signature)}")


@pytest.mark.parametrize("alg", ["none", "HS256", "ES256", "RS256", "es256k", "ES256KARD36", ""])
def test_every_other_alg_is_refused(alg):
    assert "alg must be ES256K or ES256KADR36" in refusal(WALLET.token(START, alg=alg))


def test_times_are_enforced_to_the_second():
    assert verify(TOKEN, START + timedelta(seconds=3599))
    assert "expired" in refusal(TOKEN, START + timedelta(seconds=3600))
    assert "not valid yet" in refusal(WALLET.token(START, nbf=NOW + 1))
    assert "not valid yet" in refusal(WALLET.token(START, iat=NOW + 1))


def test_an_issuer_with_a_wrong_checksum_is_refused():
    wrong = WALLET.address[:-1] + ("q" if WALLET.address[-1] != "q" else "p")
    assert "signature" in refusal(WALLET.token(START, iss=wrong))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        *(({name: None}, name) for name in ("iss", "iat", "nbf", "exp", "version", "leases")),
        ({"version": "v2"}, "version"),
        ({"exp": "never"}, "exp"),
        ({"exp": True}, "exp"),
        ({"iss": WALLET.address.upper()}, "iss"),
        ({"iss": WALLET.address + "\n"}, "iss"),
    ],
)
def test_a_missing_or_wrong_claim_is_named(changes, named):
    assert named in refusal(WALLET.token(START, **changes))


@pytest.mark.parametrize(
    ("leases", "named"),
    [
        ({"access": "none"}, "access"),
        ({"access": "full", "scope": ["logs"]}, "takes no scope"),
        ({"access": "full", "permissions": [FULL_HERE]}, "takes no permissions"),
        ({"access": "scoped"}, "scope is empty"),
        ({"access": "scoped", "scope": ["status", "status"]}, "duplicate"),
        ({"access": "scoped", "scope": ["status", "root"]}, "scope"),
        ({"access": "scoped", "scope": ["status"], "permissions": [FULL_HERE]}, "no permissions"),
        ({"access": "granular"}, "needs permissions"),
        ({"access": "granular", "scope": ["status"], "permissions": [FULL_HERE]}, "no scope"),
        ({"access": "granular", "permissions": [FULL_HERE, FULL_HERE]}, "duplicate"),
        (at_provider("", access="full"), "provider"),
        (at_provider(PROVIDER, access="full", scope=["status"]), "takes no scope"),
        (at_provider(PROVIDER, access="scoped", scope=[]), "scope is empty"),
        (granular(PROVIDER), "needs deployments"),
        (granular(PROVIDER, {"dseq": 0}), "dseq"),
        (granular(PROVIDER, {"dseq": "1000"}), "dseq"),
        (granular(PROVIDER, {"oseq": 1}), "oseq needs gseq"),
        (granular(PROVIDER, {"scope": []}), "scope is empty"),
        (granular(PROVIDER, {"services": []}), "services is empty"),
        (granular(PROVIDER, {"services": ["web", "web"]}), "duplicate"),
    ],
)
def test_access_that_the_provider_would_refuse_is_refused(leases, named):
    assert named in refusal(WALLET.token(START, leases=leases))


def test_deep_nesting_is_refused():
    assert "payload" in refusal(WALLET.sign({"alg": "ES256K"}, b'{"x":' + b"[" * 100_000))


@properties
@given(st.text() | st.lists(st.binary().map(encoded), min_size=3, max_size=3).map(".".join))
def test_any_text_is_refused_with_a_printable_reason(text):
    assert refusal(text).isprintable()


@properties
@given(st.integers(0, len(TOKEN)), st.integers(0, 2), st.text("AQgw9-_+/=. \n\xe9", max_size=2))
def test_a_token_has_one_spelling(place, removed, inserted):
    changed = TOKEN[:place] + inserted + TOKEN[place + removed :]
    assert changed == TOKEN or refusal(changed)


_words = st.sampled_from(["full", "scoped", "granular", "status", "v1", PROVIDER])
_keys = st.sampled_from(["access", "scope", "permissions", "provider", "deployments", "dseq"])
_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | _words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner, max_size=4),
    max_leaves=10,
)


@properties
@given(st.sampled_from(sorted(WALLET.claims())), _json)
def test_whatever_is_signed_is_refused_or_is_the_signers(claim, value):
    token = WALLET.sign({"alg": "ES256K"}, WALLET.claims(START) | {claim: value})
    with suppress(BadToken):
        claims = verify(token, START)
        assert claims.iss == WALLET.address
        assert claims.nbf <= NOW < claims.exp
