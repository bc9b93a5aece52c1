"""PLACEHOLDER."""

from akash_ext.runtime.runtime import Runtime
from akash_ext.web.listener import Listener


def tenant_listener(runtime: Runtime) -> Listener:
    """Called only when `http.tenant_listen` is set. Raises `ConfigError`."""
    raise NotImplementedError
