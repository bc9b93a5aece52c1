"""A stand-in's one JSON document over HTTP(S), and the ways in which serving it can go wrong.

provider.endpoint.fault = "down"     # or "html", "half", "no-nodes"; None fixes it
provider.endpoint.delay = 30         # seconds before each answer
provider.endpoint.requests           # how many have arrived
"""

import json

from .web import Server

HTML = b"<html><head><title>Welcome</title></head><body><h1>It works</h1></body></html>"


class Endpoint:
    """`document(with_nodes)` gives what to serve at `route`, or None while the pod is down."""

    def __init__(self, route, document, key_pair=None):
        self.fault = None
        self.delay = 0
        self.requests = 0
        self._route, self._document = route, document
        self._server = Server(self.serve, key_pair)
        self.url = self._server.url + route

    def close(self):
        self._server.close()

    def serve(self, exchange):
        self.requests += 1
        self._server.closed.wait(self.delay)
        document = self._document(self.fault != "no-nodes")
        if document is None or self.fault == "down":
            exchange.hang_up()
        elif exchange.route != self._route:
            exchange.reply(b"404 page not found\n", 404, "text/plain")
        elif self.fault == "html":
            exchange.reply(HTML, content_type="text/html")
        elif self.fault == "half":
            body = json.dumps(document).encode()
            exchange.reply(body[: len(body) // 2])
        elif self.fault in (None, "no-nodes"):
            exchange.reply(document)
        else:
            raise ValueError(f"no such fault: {self.fault}")
