"""Builders of Kubernetes manifests, shaped as a provider's cluster has them. Nothing is sent."""

import base64
import dataclasses
import hashlib

# Made up: hashes of a few words, to which nobody has a key.
OWNER = "akash1ws4mva6agtrpsezsnqs0j93xjukeaq7cr3u9ng"
PROVIDER = "akash1gwjzpacmugqg5djn9upraffa2406ll5uet6f6w"
# In every lease pod's environment and arguments. It must never show up in the product's output.
CANARY = "tenant-secret-canary"
SERVICE_LABEL = "akash.network/manifest-service"
SERVICES_NAMESPACE = "akash-services"
PROVIDER_POD = "akash-provider-0"
PROVIDER_LABELS = {"app": "akash-provider"}
OPERATOR_LABELS = {
    "app.kubernetes.io/name": "inventory",
    "app.kubernetes.io/instance": "inventory-service",
    "app.kubernetes.io/component": "operator",
    "app.kubernetes.io/part-of": "provider",
}


@dataclasses.dataclass(frozen=True)
class Lease:
    dseq: int
    owner: str = OWNER
    gseq: int = 1
    oseq: int = 1
    provider: str = PROVIDER

    @property
    def order_id(self):
        return f"{self.owner}/{self.dseq}/{self.gseq}/{self.oseq}"

    @property
    def namespace(self):
        digest = hashlib.sha224(f"{self.order_id}/{self.provider}".encode()).digest()
        return base64.b32hexencode(digest).decode().rstrip("=").lower()


def manifest(kind, name, namespace=None, labels=None, version="v1", **fields):
    metadata = {"name": name, "labels": labels or {}}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def namespace(name, labels=None):
    return manifest("Namespace", name, labels=labels)


def node(name, *, cpu=32, memory="128Gi", storage="1000Gi", gpus=0, labels=None):
    """A Ready node with no kubelet behind it. `Kubelet.add_node` makes one that runs pods."""
    resources = {"cpu": str(cpu), "memory": memory, "ephemeral-storage": storage, "pods": "20000"}
    if gpus:
        resources["nvidia.com/gpu"] = str(gpus)
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})}
    status = {
        "capacity": resources,
        "allocatable": dict(resources),
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
    }
    return manifest("Node", name, labels=labels, status=status)


def model_label(model, vendor="nvidia"):
    return f"akash.network/capabilities.gpu.vendor.{vendor}.model.{model}"


def gpu_labels(count, model, vendor="nvidia"):
    """The labels that the inventory operator derives from a node's cards."""
    if not count:
        return {}
    label = model_label(model, vendor)
    labels = dict.fromkeys((label, f"{label}.ram.80Gi", f"{label}.interface.sxm"), str(count))
    return labels | ({"nvidia.com/gpu.present": "true"} if vendor == "nvidia" else {})


def lease_namespace(lease):
    ids = {f"akash.network/lease.id.{k}": str(v) for k, v in dataclasses.asdict(lease).items()}
    return namespace(lease.namespace, _lease_labels(lease) | ids)


def lease_pod(lease, service="web", *, name=None, **options):
    """A lease pod with no controller. `options` are those of `lease_pod_spec`."""
    labels = _lease_labels(lease) | {SERVICE_LABEL: service}
    spec = lease_pod_spec(lease, service, **options)
    return manifest("Pod", name or f"{service}-0", lease.namespace, labels, spec=spec)


def lease_workload(lease, service="web", *, count=1, persistent=False, **options):
    """A service's Deployment, or its StatefulSet if it has a persistent volume."""
    labels = _lease_labels(lease) | {SERVICE_LABEL: service}
    spec = lease_pod_spec(lease, service, **options)
    if persistent:
        return workload("StatefulSet", service, lease.namespace, labels, spec, replicas=count)
    strategy = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    return workload(
        "Deployment", service, lease.namespace, labels, spec, replicas=count, strategy=strategy
    )


def lease_pod_spec(
    lease,
    service,
    *,
    cpu=1,
    memory="1Gi",
    storage="1Gi",
    gpu=0,
    model="a100",
    vendor="nvidia",
    requests=None,
    image="tenant.invalid/app:1",
    node=None,
    prefer=None,
    liveness_probe=False,
):
    """`node` binds the pod past the scheduler; `prefer` only steers it, as a test often wants."""
    limits = {"cpu": str(cpu), "memory": str(memory), "ephemeral-storage": str(storage)}
    required = [{"key": "akash.network", "operator": "In", "values": ["true"]}]
    if gpu:
        limits[f"{vendor}.com/gpu"] = str(gpu)
        required.append({"key": model_label(model, vendor), "operator": "Gt", "values": ["0"]})
    environment = {
        "API_KEY": CANARY,
        "AKASH_OWNER": lease.owner,
        "AKASH_DEPLOYMENT_SEQUENCE": str(lease.dseq),
    }
    container = {
        "name": service,
        "image": image,
        "args": [f"--token={CANARY}"],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "resources": {"limits": limits, "requests": limits | (requests or {})},
        "livenessProbe": {"tcpSocket": {"port": 80}} if liveness_probe else None,
    }
    affinity = _preference(prefer) | {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": required}]
        }
    }
    return {
        "containers": [container],
        "affinity": {"nodeAffinity": affinity},
        "automountServiceAccountToken": False,
        "nodeName": node,
        "runtimeClassName": "nvidia" if gpu and vendor == "nvidia" else None,
    }


def plain_pod(name, namespace="default", *, node=None, requests=None, labels=None):
    """A pod that is not Akash's, such as `requests={"nvidia.com/gpu": "1"}`."""
    spec = _pod_spec("main", nodeName=node)
    spec["containers"][0]["resources"] = {"limits": requests or {}}
    return manifest("Pod", name, namespace, labels, spec=spec)


def workload(kind, name, namespace, labels, pod_spec, **fields):
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    spec = {"selector": {"matchLabels": labels}, "template": template, **fields}
    return manifest(kind, name, namespace, labels, "apps/v1", spec=spec)


def nvidia_runtime_class():
    return manifest("RuntimeClass", "nvidia", version="node.k8s.io/v1", handler="nvidia")


def akash_services(prefer=None, inventory_grpc_port=8081, provider_environment=None):
    """What the provider's charts install. The pods request nothing, to keep figures round."""
    affinity = {"nodeAffinity": _preference(prefer)}
    provider = ("akash-provider", SERVICES_NAMESPACE, PROVIDER_LABELS)
    operator = ("operator-inventory", SERVICES_NAMESPACE, OPERATOR_LABELS)
    providers_pod = _pod_spec("provider", affinity=affinity)
    variables = (provider_environment or {}).items()
    providers_pod["containers"][0]["env"] = [{"name": k, "value": v} for k, v in variables]
    return [
        namespace(SERVICES_NAMESPACE, {"akash.network": "true"}),
        workload("StatefulSet", *provider, providers_pod, replicas=1),
        workload("Deployment", *operator, _pod_spec(operator[0], affinity=affinity), replicas=1),
        _service(*provider, api=8443, grpc=8444),
        _service(*operator, rest=8080, grpc=inventory_grpc_port),
    ]


def device_plugin(install="nvdp", node_selector=None):
    """The namespace and DaemonSet of the "nvdp" chart, of the "gpu-operator", or of "amd"."""
    chart_labels = {
        "app.kubernetes.io/name": "nvidia-device-plugin",
        "app.kubernetes.io/instance": "nvdp",
    }
    daemon_set = "nvidia-device-plugin-daemonset"
    name, home, labels = {
        "nvdp": ("nvdp-nvidia-device-plugin", "nvidia-device-plugin", chart_labels),
        "gpu-operator": (daemon_set, "gpu-operator", {"app": daemon_set}),
        "amd": ("amdgpu-device-plugin-daemonset", "kube-system", {"name": "amdgpu-dp-ds"}),
    }[install]
    spec = _pod_spec("device-plugin", nodeSelector=node_selector)
    return [namespace(home), workload("DaemonSet", name, home, labels, spec)]


def _lease_labels(lease):
    return {
        "akash.network": "true",
        "akash.network/namespace": lease.namespace,
        "akash.network/manifest.resource.version": "1",
    }


def _pod_spec(container, **fields):
    return {"containers": [{"name": container, "image": f"rig.invalid/{container}:1"}], **fields}


def _service(name, namespace, selector, **ports):
    listed = [{"name": port_name, "port": port} for port_name, port in ports.items()]
    return manifest(
        "Service", name, namespace, selector, spec={"selector": selector, "ports": listed}
    )


def _preference(node_name):
    if not node_name:
        return {}
    hostname = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}
    preferred = {"weight": 100, "preference": {"matchExpressions": [hostname]}}
    return {"preferredDuringSchedulingIgnoredDuringExecution": [preferred]}
