"""The loopback HTTP(S) server that the stand-ins and the proxy share."""

import contextlib
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit


class Exchange(BaseHTTPRequestHandler):
    """One request (`command`, `route`, `query`, `headers`, `body`) and the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        url = urlsplit(self.path)
        self.route, self.query = url.path, dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.handle(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, content_type="application/json", headers=None):
        """Send bytes as they are, and anything else as JSON."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._begin(status, content_type, {"Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)

    def stream(self, chunks, status=200, content_type="application/json"):
        self._begin(status, content_type, {"Transfer-Encoding": "chunked"})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def hang_up(self):
        self.close_connection = True

    def _begin(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


class Server:
    """Calls `handle(exchange)` on a thread per connection. With a key pair, it speaks TLS."""

    def __init__(self, handle, key_pair=None, address=("127.0.0.1", 0)):
        self.handle = handle
        self.closed = threading.Event()
        self._connections = set()
        self._tls = None
        if key_pair:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.minimum_version = ssl.TLSVersion.TLSv1_3
            self._tls.load_cert_chain(*key_pair)
        self._listener = socket.create_server(address)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if key_pair else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.closed.set()
        interrupt(self._listener)
        self.drop_connections()

    def drop_connections(self):
        for connection in list(self._connections):
            interrupt(connection)

    def _accept(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                accepted = self._listener.accept()
                threading.Thread(target=self._converse, args=accepted, daemon=True).start()

    def _converse(self, connection, address):
        # Clients that vanish in mid-request are part of the tests.
        with contextlib.suppress(OSError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._connections.add(connection)
            Exchange(connection, address, self)
        self._connections.discard(connection)
        connection.close()


def interrupt(connection):
    """Wake the thread that is blocked on this socket; closing it would not."""
    with contextlib.suppress(OSError):
        # SSLSocket.shutdown would also pull the TLS state from under that thread.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
