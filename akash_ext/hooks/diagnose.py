"""Asking `diagnose` about a lease's exits before any tenant is told of them."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from akash_ext.api.facts import Lease
from akash_ext.api.findings import Diagnosis, Explain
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
        self._new: dict[str, set[str]] = {}
        """By lease, those that came without a diagnosis, and may have only a hasty one by now."""

    def note(self, plugin: str, lease: Lease) -> None:
        """The plugin has answered, or failed to."""
        self._ids.setdefault(lease.namespace, {})[plugin] = {exit.id for exit in lease.history}
        new = self._new.get(lease.namespace, ())
        self._new[lease.namespace] = {e.id for e in lease.history if e.id in new or not e.diagnosis}

    def forget(self, namespace: str) -> None:
        self._ids.pop(namespace, None)
        self._new.pop(namespace, None)

    def without_unasked(self, lease: Lease, plugins: Collection[str]) -> Lease:
        if not plugins:
            return lease
        asked = [self._ids.get(lease.namespace, {}).get(plugin, ()) for plugin in plugins]
        new = self._new.get(lease.namespace, ())
        shown = (
            exit
            for exit in lease.history
            if (exit.diagnosis and exit.id not in new) or all(exit.id in ids for ids in asked)
        )
        return replace(lease, history=tuple(shown))
