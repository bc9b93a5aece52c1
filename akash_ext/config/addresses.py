"""`HOST:PORT`, as the listeners are configured."""

import ipaddress
from urllib.parse import urlsplit


def split_address(address: str) -> tuple[str, int]:
    """An empty host, as in `:8470`, is every interface. Raises `ValueError` on any other form."""
    parts = urlsplit(f"//{address}")
    if parts.port is None or parts.netloc != address or "@" in address:
        raise ValueError(address)
    return parts.hostname or "0.0.0.0", parts.port


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
