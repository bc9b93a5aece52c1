"""The real listener, on loopback, in front of a replay. It starts with one lease: 1000/1/1."""

import requests

from akash_ext.config import HttpConfig
from akash_ext.testing import make_lease_id, make_pod
from akash_ext.web.tenant.listener import tenant_listener
from tests.plugins.pod_status.statuses import start
from tests.rig import free_port
from tests.rig.objects import PROVIDER
from tests.web.tenant.wallet import Wallet, bearer

PODS = "/lease/1000/1/1/pods"


def fetch(url, method="GET", **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=30, allow_redirects=False, **options)


class Served:
    def __init__(self, **http):
        self.replay, self.wallet, self.started = start(), Wallet(), True
        self.address = ("127.0.0.1", free_port())
        self.add_lease("lease1", self.wallet, 1000)
        self.replay.put(make_pod("web-0"), make_pod("db-0"))
        config = HttpConfig(tenant_listen="{}:{}".format(*self.address), **http)
        self.url = f"{'https' if config.tenant_cert_file else 'http'}://{config.tenant_listen}"
        self._listener = tenant_listener(config, self.replay._world, lambda: self.started)
        self._listener.start()

    def close(self):
        self._listener.close()

    def add_lease(self, namespace, wallet, dseq):
        id = make_lease_id(owner=wallet.address, dseq=dseq, provider=PROVIDER)
        self.replay.start_lease(namespace, id)

    def get(self, path=PODS, *, wallet=None, verify=True, **claims):
        token = (wallet or self.wallet).token(self.replay.now, **claims)
        return fetch(self.url + path, headers=bearer(token), verify=verify)
