"""`python -m tests.web.picture` takes docs/page.png, on the rig, with a card lost."""

from datetime import timedelta
from pathlib import Path

from playwright.sync_api import expect

from akash_ext import Cluster
from akash_ext.alerts.availability import Gpus
from akash_ext.clock import system_time
from akash_ext.config import KubernetesConfig
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.store import Store
from akash_ext.reporting.hours import Hours
from akash_ext.stored import SHAPES
from tests.plugins.gpu_health import cluster
from tests.rig import ControlPlane, Rig, eventually
from tests.web.looking import chromium

PICTURE = Path(__file__).parents[2] / "docs/page.png"


def make_up_a_day(rig):
    """Stored hours for the chart, with an outage and a time that was not seen."""
    kube = Kube(KubernetesConfig(kubeconfig=str(rig.control_plane.admin_kubeconfig())))
    store = Store(SHAPES, ConfigMaps(kube, "akash-ext"), lambda: True)
    hours, now = Hours(store), system_time()
    for ago, gpus in (
        (24, Gpus(leased=8, for_rent=16)),
        (19.5, Gpus(leased=14, for_rent=10)),
        (15.3, Gpus(leased=14, for_rent=4, unavailable={"gpu-fault": 6})),
        (12.6, Gpus(leased=18, for_rent=6)),
        (8, None),
        (6, Gpus(leased=12, for_rent=12)),
        (0, None),
    ):
        hours.note(gpus, Cluster(), now - timedelta(hours=ago))
    hours.save()
    store.flush()
    kube.close()


def lose_a_card(rig):
    """Gives the product, once it has cordoned the node."""
    for name in ("node1", "node2", "node3"):
        rig.add_node(name, gpus=8, cpu=96, memory="768Gi")
    provider = rig.start_provider()
    agents = {name: cluster.start_agent(rig, name) for name in rig.kubelet.machines}
    product = rig.start_product(cluster.ALLOW)
    rig.add_lease("train", gpu=4, cpu=32, memory="256Gi", prefer="node1")
    rig.add_lease("render", gpu=2, cpu=8, memory="64Gi", prefer="node2")
    lease = rig.add_lease("vllm", gpu=6, cpu=24, memory="192Gi", prefer="node3")
    for _ in range(3):
        provider.order(gpu=1).close()
    rig.kubelet.exit_container(rig.pod(lease), 137, "OOMKilled")
    cluster.xid_79(agents["node2"])
    eventually(lambda: rig.is_cordoned("node2"))
    return product


def main():
    with ControlPlane() as plane, Rig(plane) as rig, chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 1600})
        make_up_a_day(rig)
        page.goto(lose_a_card(rig).url)
        expect(page.locator(".done")).to_contain_text("Cordoned node2", timeout=60_000)
        expect(page.locator("#unconfirmed")).to_be_hidden(timeout=60_000)
        bottom = page.locator("#ended").bounding_box()["y"] - 8
        page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": 1200, "height": bottom})


if __name__ == "__main__":
    main()
