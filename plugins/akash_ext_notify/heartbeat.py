"""The URL of a dead man's switch. It holds a token, so it is never shown or logged."""

from urllib.parse import urlsplit

from akash_ext import Unavailable

_TIMEOUT_SECONDS = 10


class Heartbeat:
    def __init__(self, url: str) -> None:
        """Raises `ValueError` for a bad URL."""
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or "@" in parts.netloc:
            raise ValueError("heartbeat_url must start with http:// or https://, with no user name")
        self._url = url

    def send(self) -> None:
        # Imported late, since most commands never need it.
        from urllib.request import urlopen

        try:
            urlopen(self._url, timeout=_TIMEOUT_SECONDS).close()
        except Exception as error:
            # The text of an exception may quote the URL.
            cause = f"HTTP {code}" if (code := getattr(error, "code", None)) else "no answer"
            raise Unavailable(f"heartbeat_url does not take the heartbeat: {cause}") from None
