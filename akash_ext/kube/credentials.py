"""Loading credentials. The only module that imports the slow `kubernetes` package."""

import os
from collections.abc import Callable
from pathlib import Path

import urllib3
from msgspec import Struct

from akash_ext.config import KubernetesConfig
from akash_ext.errors import Unavailable
from akash_ext.text import describe_error

# One for each watch, worker and the log stream, with room to spare.
_CONNECTIONS = 32


class Connection(Struct, frozen=True):
    server: str
    pool: urllib3.PoolManager
    headers: Callable[[], dict[str, str]]
    in_cluster: bool


def connect(config: KubernetesConfig) -> Connection:
    """Uses the configured file, `KUBECONFIG`, `~/.kube/config` or the pod's service account."""
    named = config.kubeconfig or os.environ.get("KUBECONFIG", "")
    files = named or os.path.expanduser("~/.kube/config")
    found = any(Path(file).expanduser().is_file() for file in files.split(os.pathsep) if file)
    # A file that was named and is missing must not send us to some other cluster.
    if not found and (named or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise Unavailable(f"no cluster: there is no kubeconfig at {files}")

    from kubernetes import client
    from kubernetes import config as loaders
    from kubernetes.client.rest import RESTClientObject

    settings = client.Configuration()
    try:
        if found:
            loaders.load_kube_config(files, config.context or None, settings, persist_config=False)
        else:
            loaders.load_incluster_config(settings)
    except Exception as error:
        # A YAML error quotes the line that it failed on, which may hold a token.
        cause = getattr(error, "problem", None) or describe_error(error)
        where = files if found else "the pod's service account"
        raise Unavailable(f"no cluster: cannot use {where}: {cause}") from None
    settings.connection_pool_maxsize = _CONNECTIONS

    def headers() -> dict[str, str]:
        return {auth["key"]: auth["value"].strip() for auth in settings.auth_settings().values()}

    pool = RESTClientObject(settings).pool_manager
    return Connection(settings.host.rstrip("/"), pool, headers, in_cluster=not found)
