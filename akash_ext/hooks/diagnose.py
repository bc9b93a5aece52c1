"""Asking the `diagnose` hooks, in order, about a lease's exits. The first answer wins."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from akash_ext.api.facts import Lease
from akash_ext.api.findings import Diagnosis, Explain
from akash_ext.hooks.plugin import Plugin


def explanations(plugin: Plugin, arguments: dict[str, Any]) -> Iterator[Explain]:
    for exit in arguments["lease"].history:
        for said in plugin.call("diagnose", exit=exit, **arguments)[:1]:
            if not isinstance(said, Diagnosis):
                raise TypeError(f"diagnose returned a {type(said).__name__}, not a Diagnosis")
            if said != exit.diagnosis:
                yield Explain(exit.id, said)


class AskedExits:
    """Withholds a new exit until each plugin has been asked: an Event cannot be taken back."""

    def __init__(self) -> None:
        self._ids: dict[str, dict[str, set[str]]] = {}
        """The exits that have been asked about, by lease and then by plugin."""

    def note(self, plugin: str, lease: Lease) -> None:
        """Note that the plugin was asked about the lease's exits, whether or not it answered."""
        self._ids.setdefault(lease.namespace, {})[plugin] = {exit.id for exit in lease.history}

    def forget(self, namespace: str) -> None:
        self._ids.pop(namespace, None)

    def passed_on_by(self, plugins: Collection[str], lease: Lease) -> Lease:
        """Returns the lease without the undiagnosed exits that these plugins have not all seen."""
        if not plugins or all(exit.diagnosis for exit in lease.history):
            return lease
        asked = [self._ids.get(lease.namespace, {}).get(plugin, ()) for plugin in plugins]
        shown = (e for e in lease.history if e.diagnosis or all(e.id in ids for ids in asked))
        return replace(lease, history=tuple(shown))
