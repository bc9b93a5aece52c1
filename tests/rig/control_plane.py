"""A real Kubernetes control plane on loopback: etcd, API server, scheduler, controller manager.

    with ControlPlane() as plane:       # scheduler=False, controllers=False for bare benchmarks
        plane.api.list("nodes")
        plane.kubeconfig()                                       # admin rights, audited
        plane.kubeconfig(token=plane.token_for("akash-ext", "controller"))
        plane.kubeconfig(token_file=path)                        # to rotate the token
        plane.kubeconfig(server=proxy.url)
        plane.restart_api_server()

There is no node lifecycle controller, so nodes need no heartbeat and nothing evicts by itself.
"""

import contextlib
import json
import secrets
import subprocess
import tempfile
from pathlib import Path

from . import audit
from .api import Api
from .certificates import self_signed
from .etcd import Etcd
from .processes import free_port, kill, spawn
from .programs import program
from .waiting import eventually

CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,namespace,serviceaccount,garbagecollector"
)
START_TIMEOUT = 180
QPS = 1000


class ControlPlane:
    """For a real kubelet: `port` and `addresses` say where else the API server is reached, `nodes`
    get an identity each, and `flags` adds to or replaces the flags of each program, by its name.
    """

    def __init__(
        self,
        *,
        scheduler=True,
        controllers=CONTROLLERS,
        watch_cache=True,
        port=None,
        addresses=(),
        nodes=(),
        flags=None,
    ):
        program("etcd")
        self._flags = flags or {}
        self._with_scheduler, self._with_controllers = scheduler, controllers
        self._watch_cache = watch_cache
        self._clients_are_behind = False
        self._processes = {}
        self._groups = dict.fromkeys(("rig", audit.PRODUCT_USER), "system:masters")
        self._groups |= {f"system:node:{node}": "system:nodes" for node in nodes}
        self._tokens = {user: secrets.token_hex() for user in self._groups}
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plane-")))
            stack.callback(self._kill_all)
            self.key_pair = self_signed(self.folder, "api-server", addresses)
            self._signing_key = self_signed(self.folder, "service-accounts").key
            self.port = port or free_port()
            self.url = f"https://127.0.0.1:{self.port}"
            self.api = Api(self.port, self.key_pair.certificate, self._tokens["rig"])
            stack.callback(self.api.close)
            self.audit = audit.AuditLog(self.folder / "audit.log")
            self.etcd = self._start_etcd()
            stack.callback(self.etcd.close)
            self.start_api_server()
            self._start_clients(scheduler, controllers)
            self._initial_keys = self.etcd.keys()
            self.close = stack.pop_all().close

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def reset(self):
        """Remove every object made since the start."""
        if "kube-apiserver" not in self._processes:
            self.start_api_server()
        if self._clients_are_behind:
            # After an outage their caches lag, and would bring one test's pods into the next.
            for name in self._processes.keys() & {"kube-scheduler", "kube-controller-manager"}:
                kill(self._processes.pop(name))
        self.etcd.delete_all_but(self._initial_keys)
        if self._clients_are_behind:
            self._start_clients(self._with_scheduler, self._with_controllers)
            self._clients_are_behind = False
        self.audit.mark()

    @contextlib.contextmanager
    def scheduler_down(self):
        kill(self._processes.pop("kube-scheduler"))
        try:
            yield
        finally:
            self._start("kube-scheduler", config=self.folder / "scheduler.json", secure_port=0)

    def kill_api_server(self):
        kill(self._processes.pop("kube-apiserver"))
        self._clients_are_behind = True

    def start_api_server(self):
        tokens = "".join(
            f"{token},{user},{user},{self._groups[user]}\n" for user, token in self._tokens.items()
        )
        self._start(
            "kube-apiserver",
            etcd_servers=self.etcd.url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            tls_cert_file=self.key_pair.certificate,
            tls_private_key_file=self.key_pair.key,
            token_auth_file=self._write("tokens.csv", tokens),
            authorization_mode="RBAC",
            service_account_issuer=self.url,
            service_account_key_file=self._signing_key,
            service_account_signing_key_file=self._signing_key,
            service_cluster_ip_range="10.0.0.0/24",
            endpoint_reconciler_type="none",
            kubelet_preferred_address_types="InternalIP",
            kubelet_client_certificate=self.key_pair.certificate,
            kubelet_client_key=self.key_pair.key,
            allow_privileged="true",
            watch_cache=str(self._watch_cache).lower(),
            # Without their controllers, these would taint nodes and refuse pods for ever.
            disable_admission_plugins="TaintNodesByCondition"
            + ("" if self._with_controllers else ",ServiceAccount"),
            audit_policy_file=self._write("audit-policy.json", json.dumps(audit.POLICY)),
            audit_log_path=self.folder / "audit.log",
            audit_log_maxsize=100_000,
        )
        self._wait_for("kube-apiserver", lambda: self.api.request("GET", "/readyz"))

    def restart_api_server(self):
        self.kill_api_server()
        self.start_api_server()

    def expire_watches(self):
        """Break every watch, and answer 410 to any that resumes from before now."""
        # Compacting alone is not enough: the API server would still answer from its cache.
        self.kill_api_server()
        self.etcd.compact()
        self.start_api_server()

    def token_for(self, namespace, service_account, node=None):
        """With `node`, the token names that node, as the token of a pod on it does."""
        spec = (
            {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}} if node else {}
        )
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.api.request("POST", path, {"spec": spec})["status"]["token"]

    def node_token(self, node):
        return self._tokens[f"system:node:{node}"]

    def kubeconfig(self, *, token=None, token_file=None, server=None):
        """Write a kubeconfig and return its path. By default its user is the audited admin."""
        user = {"token": token or self._tokens[audit.PRODUCT_USER]}
        if token_file:
            user = {"tokenFile": str(token_file)}
        authority = str(self.key_pair.certificate)
        cluster = {"server": server or self.url, "certificate-authority": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": user}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        }
        return self._write(f"kubeconfig-{secrets.token_hex(4)}", json.dumps(config))

    def admin_kubeconfig(self):
        """For helm and kubectl: admin rights, left out of the audit log."""
        return self.kubeconfig(token=self._tokens["rig"])

    def _start_etcd(self):
        url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=url,
            advertise_client_urls=url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
            unsafe_no_fsync="true",
        )
        return Etcd(url)

    def _start_clients(self, scheduler, controllers):
        kubeconfig = str(self.admin_kubeconfig())
        if scheduler:
            config = {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "clientConnection": {"kubeconfig": kubeconfig, "qps": QPS, "burst": QPS},
                "leaderElection": {"leaderElect": False},
                "podMaxBackoffSeconds": 1,
            }
            path = self._write("scheduler.json", json.dumps(config))
            self._start("kube-scheduler", config=path, secure_port=0)
        if controllers:
            self._start(
                "kube-controller-manager",
                kubeconfig=kubeconfig,
                controllers=controllers,
                root_ca_file=self.key_pair.certificate,
                leader_elect="false",
                secure_port=0,
                kube_api_qps=QPS,
                kube_api_burst=QPS,
            )
            self._wait_for(
                "kube-controller-manager", lambda: len(self.api.list("serviceaccounts")) == 4
            )
        self._wait_for("kube-apiserver", lambda: len(self.api.list("namespaces")) == 4)

    def _start(self, name, **flags):
        flags |= self._flags.get(name, {})
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = spawn(
                [program(name), *arguments], stdout=log, stderr=subprocess.STDOUT, env={}
            )

    def _wait_for(self, name, condition):
        def ready():
            for other, process in self._processes.items():
                if process.poll() is not None:
                    log = (self.folder / f"{other}.log").read_text()[-3000:]
                    raise RuntimeError(f"{other} exited while waiting for {name}:\n{log}")
            return condition()

        eventually(ready, START_TIMEOUT, interval=0.1)

    def _write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o600)
        return path

    def _kill_all(self):
        while self._processes:
            kill(self._processes.popitem()[1])
