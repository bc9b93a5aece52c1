"""A provider's cluster on loopback: a real control plane, with stand-ins for the rest.

    def test_a_closed_order_gives_its_gpus_back(rig):
        rig.add_node("node1", gpus=8)
        provider = rig.start_provider("0.6.7")
        rig.start_product({"actions": {"allow": ["refresh-inventory"]}})

        provider.order(gpu=8).close()

        eventually(lambda: provider.available("gpu"), equals=8)

Without pytest: `with ControlPlane() as plane, Rig(plane) as rig`.

Start with rig.py. The docstrings of kubelet.py, provider.py, inventory_operator.py, product.py,
proxy.py and audit.py each list what that part can do. Nothing here imports the product.
"""

from . import objects
from .behaviour import Behaviour
from .control_plane import ControlPlane
from .objects import CANARY, OWNER, Lease
from .processes import free_port, spawn
from .product import Product
from .programs import program
from .rig import Rig
from .waiting import consistently, eventually

__all__ = [
    "CANARY",
    "OWNER",
    "Behaviour",
    "ControlPlane",
    "Lease",
    "Product",
    "Rig",
    "consistently",
    "eventually",
    "free_port",
    "objects",
    "program",
    "spawn",
]
