"""Running the host with plugins that the tests write."""

from pathlib import Path

import msgspec

from akash_ext import Finding, hookimpl
from akash_ext.kube.configmaps import Document
from akash_ext.sources.history import LeaseHistory
from tests.rig import eventually, objects

BUILT_INS = (
    "gpu-health",
    "inventory-gate",
    "reservation-release",
    "pod-status",
    "bid-watch",
    "node-repair",
    "outages",
    "saved-output",
    "notify",
)
ALL_ACTIONS = [
    "publish-event",
    "refresh-inventory",
    "restart-inventory",
    "cordon",
    "delete-dead-pods",
]
LABELLED = Path(__file__).with_name("labelled.py").read_text()


def only(*names):
    """Plugin tables that turn on these and turn off every other built-in."""
    return {name: {"enabled": name in names} for name in (*BUILT_INS, *names)}


def install(folder, **sources):
    """Lay out modules as an installed package with entry points. Gives its environment."""
    folder.mkdir(exist_ok=True)
    metadata = folder / "test_plugins-1.2.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: test-plugins\nVersion: 1.2\n")
    points = "".join(f"{name} = plugin_{name}\n" for name in sources)
    (metadata / "entry_points.txt").write_text(f"[akash_ext]\n{points}")
    for name, source in sources.items():
        (folder / f"plugin_{name}.py").write_text(source)
    return {"PYTHONPATH": str(folder)}


def start_labelled(rig, config=None, *arguments, **options):
    """The product with every action allowed, and the plugins `labelled` and `pod-status`."""
    tables = {"plugins": only("labelled", "pod-status"), **(config or {})}
    tables["actions"] = {"allow": ALL_ACTIONS, **tables.get("actions", {})}
    env = install(rig.folder / "site", labelled=LABELLED)
    return rig.start_product(tables, "run", *arguments, env=env, **options)


def ask(rig, node, what):
    rig.api.patch(rig.node(node), {"metadata": {"labels": {"ask": what}}})


def crash(rig, lease, code=137):
    rig.kubelet.exit_container(rig.pod(lease), code)


def stored_exit_codes(rig, lease):
    """From the ConfigMaps, as a copy that starts afresh would find them."""

    for found in rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state"):
        if record := Document(found).content(dict).get(f"history/{lease.namespace}"):
            return [exit.exit_code for exit in msgspec.convert(record, LeaseHistory).exits]
    return []


def wait_until_stored(rig, lease, codes):
    eventually(lambda: stored_exit_codes(rig, lease), equals=codes)


def source(product, name):
    sources = product.get("/findings").json()["sources"]
    return next(each for each in sources if each["name"] == name)


def operator_deletions(rig):
    return rig.audit.requests(verb="delete", namespace=objects.SERVICES_NAMESPACE, code=200)


def finding(code="trouble", **fields):
    return Finding(**{"code": code, "severity": "warning", "message": code} | fields)


class Saying:
    """A plugin whose cluster hook gives whatever the test last put in `results`."""

    def __init__(self, *results):
        self.results = results
        self.memory = None

    @hookimpl
    def inventory_gate(self, memory):
        self.memory = memory
        return self.results


def say(replay, plugin, *results):
    plugin.results = results
    nudge(replay)


def nudge(replay):
    """Change a fact that no test looks at, so that the cluster hooks are called."""
    replay.put(storage_classes={"nudge": not replay.cluster.storage_classes.get("nudge")})


def kinds(replay, code="trouble"):
    return [change.kind for change in replay.changes if change.finding.code == code]
