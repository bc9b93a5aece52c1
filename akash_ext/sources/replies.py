"""Reads the body of an HTTP reply within limits on its size and its time."""

import time

import requests

from akash_ext.errors import Unavailable


def read_body(
    response: requests.Response, *, sender: str, most_bytes: int, deadline: float, too_slow: str
) -> bytes:
    """Returns the body, or raises `too_slow` once the monotonic time `deadline` has passed."""
    body = bytearray()
    # A request's timeout applies to each read, so a reply that trickles needs a deadline too.
    while chunk := response.raw.read1(2**16, decode_content=True):
        body += chunk
        if len(body) > most_bytes:
            raise Unavailable(f"{sender} sent over {most_bytes >> 20} MiB")
        if time.monotonic() > deadline:
            raise Unavailable(too_slow)
    return bytes(body)
