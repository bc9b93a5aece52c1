"""The tests' network namespace: a tap device to the guest, and no route out.

No kube-proxy runs. Every Service address is local to the namespace, so whatever stands behind a
Service listens on that Service's own address.
"""

import ipaddress

from tests.rig.namespaces import ip

TAP = "guest0"
HOST = "10.99.0.1"
GUEST = "10.99.0.2"
PODS = "10.244.0.0/24"
SERVICES = "10.0.0.0/24"
API_SERVER = str(ipaddress.ip_network(SERVICES)[1])


def set_up():
    ip("tuntap", "add", TAP, "mode", "tap")
    ip("address", "add", f"{HOST}/24", "dev", TAP)
    ip("link", "set", TAP, "up")
    ip("route", "add", PODS, "via", GUEST)
    ip("route", "add", "local", SERVICES, "dev", "lo")
