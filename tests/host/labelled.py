"""A plugin that asks for whatever a node's label `ask` names, so that tests can steer the host."""

from datetime import timedelta

from akash_ext import Cordon, DeleteDeadPods, Finding, RestartInventory, hookimpl

ASKS = {
    "nothing": {},
    "cordon": {"requests": (Cordon(reason="the test says so"),)},
    "delete": {"requests": (DeleteDeadPods(),)},
    "restart": {"remedies": (RestartInventory(settle=timedelta(minutes=5)),)},
}


@hookimpl
def gpu_health(node):
    if ask := node.labels.get("ask"):
        what, _, episode = ask.partition("-")
        about = {"node": node.name, "key": episode or None, "message": f"asked for {what}"}
        yield Finding(code="asked", severity="warning", **about, **ASKS[what])
