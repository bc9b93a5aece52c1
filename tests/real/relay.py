"""A TCP relay in front of the RPC node, which can swallow what its WebSocket subscribers get."""

import contextlib
import socket
import threading

from tests.real.chain import RPC_PORT
from tests.rig.web import interrupt


class Relay:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._subscribers, self._cut = set(), set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_subscriptions(self):
        """They stay open and silent, as behind a proxy that has lost them. New ones work."""
        assert self._subscribers
        self._cut |= self._subscribers

    def close(self):
        for connection in (self._listener, *self._subscribers):
            interrupt(connection)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.socket() as node:
            node.connect(("127.0.0.1", RPC_PORT))
            threading.Thread(target=self._answer, args=[node, client], daemon=True).start()
            while data := client.recv(2**16):
                if data.startswith(b"GET /websocket"):
                    self._subscribers.add(client)
                if client not in self._cut:
                    node.sendall(data)
            interrupt(node)

    def _answer(self, node, client):
        with contextlib.suppress(OSError):
            while data := node.recv(2**16):
                if client not in self._cut:
                    client.sendall(data)
        if client not in self._cut:
            interrupt(client)
