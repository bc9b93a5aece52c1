"""A stand-in for the cluster's DNS. It knows the IPv4 addresses that it is given, and no more."""

import socket
import socketserver
import struct
import threading

_HEADER = struct.Struct("!2sHHHHH")
_ANSWER, _NO_SUCH_NAME = 0x8580, 0x8583
_TYPE_A = b"\x00\x01"
# The name is a pointer to the question's. Then: type A, class IN, 30 seconds to live, 4 bytes.
_RECORD = struct.pack("!HHHIH", 0xC000 | _HEADER.size, 1, 1, 30, 4)


class Dns:
    def __init__(self, address, records):
        def handle(request, client, _server):
            query, listener = request
            listener.sendto(_reply(query, records), client)

        self._server = socketserver.UDPServer((address, 53), handle)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _reply(query, records):
    labels, position = [], _HEADER.size
    while length := query[position]:
        labels.append(query[position + 1 : position + 1 + length].decode())
        position += 1 + length
    question = query[_HEADER.size : position + 5]
    address = records.get(".".join(labels))
    wanted = address and question[-4:-2] == _TYPE_A
    answer = _RECORD + socket.inet_aton(address) if wanted else b""
    flags = _ANSWER if address else _NO_SUCH_NAME
    return _HEADER.pack(query[:2], flags, 1, bool(answer), 0, 0) + question + answer
