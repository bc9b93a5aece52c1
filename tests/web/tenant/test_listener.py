import hashlib
import socket
import ssl

import pytest
from cryptography.hazmat.primitives import serialization

from akash_ext import ConfigError
from akash_ext.config_reader import config_from
from akash_ext.testing import START
from akash_ext.web import listener
from akash_ext.web.tenant.pods import RateLimit
from tests.rig import eventually
from tests.rig.certificates import self_signed
from tests.web.tenant.served import PODS, fetch
from tests.web.tenant.wallet import Wallet, bearer


def files(certificate, key):
    return {"tenant_cert_file": str(certificate), "tenant_key_file": str(key)}


def shown(served, name=None):
    """The certificate that a new connection gets."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    with client.wrap_socket(socket.create_connection(served.address), server_hostname=name) as tls:
        return ssl.DER_cert_to_PEM_cert(tls.getpeercert(binary_form=True))


def test_a_renewed_certificate_is_picked_up_once_its_key_is_there(serve, tmp_path):
    old, new = self_signed(tmp_path, "old"), self_signed(tmp_path, "new")
    first = old.certificate.read_text()
    served = serve(**files(*old))
    assert served.get(verify=old.certificate).ok

    old.certificate.write_text(new.certificate.read_text())
    assert shown(served) == first
    old.key.unlink()
    assert shown(served) == first

    old.key.write_text(new.key.read_text())
    assert shown(served) == shown(served, "localhost") == new.certificate.read_text()
    assert served.get(verify=new.certificate).ok


def test_a_mounted_secret_is_renewed_by_swapping_a_link(serve, tmp_path):
    for version in ("1", "2"):
        (tmp_path / version).mkdir()
        pair = self_signed(tmp_path / version, "tls")
    (data := tmp_path / "data").symlink_to("1")
    served = serve(**files(data / "tls.crt", data / "tls.key"))
    assert shown(served) != pair.certificate.read_text()

    (tmp_path / "next").symlink_to("2")
    (tmp_path / "next").replace(data)

    assert shown(served) == pair.certificate.read_text()


def test_files_that_cannot_be_used_are_named_at_the_start(serve, tmp_path):
    pair, other = self_signed(tmp_path, "one"), self_signed(tmp_path, "other")
    (locked := tmp_path / "locked.key").write_bytes(
        serialization.load_pem_private_key(pair.key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"word"),
        )
    )

    for given, cause in (
        ((tmp_path / "none", pair.key), "tenant_cert_file: cannot read .*none: No such file"),
        ((pair.certificate, tmp_path), "tenant_key_file: cannot read .*Is a directory"),
        ((pair.certificate, other.key), "other.key is not the key of .*one.crt"),
        ((pair.key, pair.certificate), "not a usable certificate and key in PEM form"),
        ((pair.certificate, locked), "has a passphrase"),
    ):
        with pytest.raises(ConfigError, match=cause):
            serve(**files(*given))


def test_plain_http_is_only_for_loopback_or_behind_a_proxy():
    def load(**http):
        return config_from({"http": http}, "config.toml").http.tenant_listen

    assert load(tenant_listen="127.0.0.1:8471")
    assert load(tenant_listen=":8471", tenant_proxy_ends_tls=True)
    with pytest.raises(ConfigError, match="plain text"):
        load(tenant_listen=":8471")


def test_an_openssl_without_ripemd160_is_named_at_the_start(serve, monkeypatch):
    def lacking(name, data):
        raise ValueError(f"unsupported hash type {name}")

    wallet = Wallet()
    monkeypatch.setattr("tests.web.tenant.served.Wallet", lambda: wallet)
    monkeypatch.setattr(hashlib, "new", lacking)
    with pytest.raises(ConfigError, match=r"tenant_listen: .* no RIPEMD-160"):
        serve()


def test_headers_are_limited(served):
    def padded(size):
        headers = bearer(served.wallet.token(START)) | {"X-Pad": "x" * size}
        return fetch(served.url + PODS, headers=headers).status_code

    assert padded(15_000) == 200
    # The HTTP parser answers 400 if the excess reaches it in pieces.
    assert padded(17_000) in (400, 431)


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HTTP/1.1\r\nHo", b"GET / HTTP/1.1\r\nHost: x\r\n\r\nGET / HT"]
)
def test_a_client_that_stalls_is_dropped(serve, monkeypatch, sent):
    monkeypatch.setattr(listener, "SECONDS_PER_REQUEST", 0.2)
    with socket.create_connection(serve().address, timeout=30) as client:
        client.sendall(sent)
        while client.recv(4096):
            pass
        assert client.recv(1) == b""


def test_neither_strangers_nor_a_neighbour_can_use_up_a_tenants_requests(serve):
    served, neighbour = serve(tenant_requests_per_second=1), Wallet()
    served.add_lease("lease2", neighbour, 1000)

    eventually(lambda: served.get(wallet=Wallet()).status_code, equals=429)
    eventually(lambda: fetch(served.url + PODS).headers.get("Retry-After"), equals="1")
    eventually(lambda: served.get(wallet=neighbour).status_code, equals=429)

    assert served.get().status_code == 200


def test_the_rate_limit_refills_up_to_one_seconds_worth():
    now = 0
    limit = RateLimit(10, lambda: now)

    def admitted():
        return sum(limit.admits("key") for _ in range(50))

    assert admitted() == 10
    assert all(limit.admits(str(other)) for other in range(1100))
    assert admitted() == 0
    now = 0.5
    assert admitted() == 5
    now = 100
    assert admitted() == 10
