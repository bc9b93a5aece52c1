"""A stand-in for a chat service."""

import json

from tests.rig.web import Server


class Webhook:
    """Takes apprise's `json://` messages and heartbeats, and answers them with `status`."""

    def __init__(self):
        self.messages, self.refused, self.status = [], 0, 200
        self.server = Server(self._handle)
        self.url = f"json://127.0.0.1:{self.server.port}/secret-token"
        self.heartbeat_url, self.heartbeats = f"{self.server.url}/secret-token", 0

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def _handle(self, exchange):
        if (status := self.status) == 200 and exchange.command == "GET":
            self.heartbeats += 1
        elif status == 200:
            self.messages.append(json.loads(exchange.body))
        else:
            self.refused += 1
        exchange.reply({"url": self.url}, status)
