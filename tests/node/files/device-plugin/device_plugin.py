"""A stand-in for NVIDIA's device plugin. It offers cards that do not exist to a real kubelet.

While the file LOST exists, it fails the kubelet's query as the real one does with a card that has
fallen off the bus. It goes on calling the cards healthy, as the real one did in that incident.
The API's messages are small enough to be written out here by field number.
"""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"
SOCKET = "stand-in-gpu.sock"
LOST = "/run/stand-in-gpu/lost"
CARDS = os.environ["CARDS"].split(",")
# DevicePluginOptions, with get_preferred_allocation_available set.
OPTIONS = b"\x10\x01"
GPU_IS_LOST = (
    "error getting list of preferred allocation devices: unable to get device link information: "
    "error getting NVLink for devices (0, 1): GPU is lost"
)


def field(number, value):
    """A protobuf string or message of less than 128 bytes."""
    value = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(value)]) + value


def list_and_watch(request, context):
    yield b"".join(field(1, field(1, card) + field(2, "Healthy")) for card in CARDS)
    threading.Event().wait()


def preferred_allocation(request, context):
    if os.path.exists(LOST):
        context.abort(grpc.StatusCode.UNKNOWN, GPU_IS_LOST)
    return field(1, b"")


def serve():
    unary = grpc.unary_unary_rpc_method_handler
    methods = {
        "GetDevicePluginOptions": unary(lambda *_: OPTIONS),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "GetPreferredAllocation": unary(preferred_allocation),
        "Allocate": unary(lambda *_: field(1, b"")),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{FOLDER}/{SOCKET}")
    server.add_insecure_port(f"unix://{FOLDER}/{SOCKET}")
    server.start()
    return server


def register():
    request = field(1, "v1beta1") + field(2, SOCKET) + field(3, "nvidia.com/gpu")
    with grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock") as channel:
        channel.unary_unary("/v1beta1.Registration/Register")(request + field(4, OPTIONS))


if __name__ == "__main__":
    server = serve()
    register()
    server.wait_for_termination()
