"""TLS from a certificate and key that are renewed while we run."""

import os
import ssl

from akash_ext.errors import ConfigError
from akash_ext.log import log

_CERT, _KEY = "http.tenant_cert_file", "http.tenant_key_file"


class RenewingTls:
    """Looks at the files on each handshake. A pair that cannot be used leaves the last in place."""

    def __init__(self, cert_file: str, key_file: str) -> None:
        """Raises `ConfigError`."""
        self._files = {_CERT: cert_file, _KEY: key_file}
        self._seen = self._versions()
        self.context = self._current = self._load()
        self.context.sni_callback = self._on_handshake

    def _on_handshake(self, connection: ssl.SSLObject, _name: str | None, _first: object) -> None:
        if (versions := self._versions()) != self._seen:
            self._seen = versions
            try:
                self._current = self._load()
                log().info("tenant certificate renewed", file=self._files[_CERT])
            except ConfigError as error:
                log().warning("keeping the old tenant certificate", cause=str(error))
        connection.context = self._current

    def _versions(self) -> list[object]:
        return [_version(path) for path in self._files.values()]

    def _load(self) -> ssl.SSLContext:
        for setting, path in self._files.items():
            _require_readable(setting, path)
        cert, key = self._files.values()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(cert, key, password=self._refuse_passphrase)
        except OSError as error:
            if "MISMATCH" in str(error) or "NO_CERTIFICATE_ASSIGNED" in str(error):
                raise ConfigError(f"{_KEY}: {key} is not the key of {cert}") from None
            problem = f"{cert} and {key} are not a usable certificate and key in PEM form"
            raise ConfigError(f"{_CERT} and {_KEY}: {problem}") from None
        return context

    def _refuse_passphrase(self) -> str:
        # Without this OpenSSL would ask for it on the terminal, and wait.
        raise ConfigError(f"{_KEY}: {self._files[_KEY]} has a passphrase; give a key without one")


def _require_readable(setting: str, path: str) -> None:
    try:
        open(path, "rb").close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{setting}: cannot read {path}: {cause}") from None


def _version(path: str) -> object:
    """Through links, since a mounted Secret is renewed by swapping one."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size
