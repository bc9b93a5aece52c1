"""Asking `diagnose` about a lease's exits before any tenant is told of them."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from akash_ext.facts import Lease
from akash_ext.findings import Diagnosis, Explain
from akash_ext.hooks.plugin import Plugin


def explanations(plugin: Plugin, lease: Lease) -> Iterator[Explain]:
    for exit in lease.history:
        for said in plugin.call("diagnose", exit=exit, lease=lease)[:1]:
            if not isinstance(said, Diagnosis):
                raise TypeError(f"diagnose returned a {type(said).__name__}, not a Diagnosis")
            yield Explain(exit.id, said)


class AskedExits:
    """An Event cannot be taken back, so `pod_status` sees no new exit until all were asked."""

    def __init__(self) -> None:
        self._ids: dict[str, dict[str, set[str]]] = {}
        """By lease, then by plugin."""

    def note(self, plugin: str, lease: Lease) -> None:
        """The plugin has answered, or failed to."""
        self._ids.setdefault(lease.namespace, {})[plugin] = {exit.id for exit in lease.history}

    def forget(self, namespace: str) -> None:
        self._ids.pop(namespace, None)

    def without_unasked(self, lease: Lease, plugins: Collection[str]) -> Lease:
        if not plugins:
            return lease
        asked = [self._ids.get(lease.namespace, {}).get(plugin, ()) for plugin in plugins]
        shown = (e for e in lease.history if e.diagnosis or all(e.id in ids for ids in asked))
        return replace(lease, history=tuple(shown))
