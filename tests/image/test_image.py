"""The Dockerfile's image as its own user. A chroot stands in for a container runtime."""

import json
import shutil
from pathlib import Path

from tests.examples.guides import EXAMPLES, write_files_of
from tests.rig import eventually


def test_it_runs_the_demo_as_its_user_and_is_small(image, container):
    assert image.run(container, "id", "-u") == "65532"
    assert "Xid 79" in image.run(container, "akash-ext", "demo")
    image.run(container, "python", "-c", "import apprise, pynvml")
    megabytes = int(image.run(container, "du", "-sm", "/opt/akash-ext").split()[0])
    print(f"The environment takes {megabytes} MB.")
    assert megabytes < 120


def test_it_runs_against_the_cluster_with_a_plugin_from_a_file(image, container, rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    product = rig.product({"plugins": {"advice": {"file": "image_advice.py"}}})
    shutil.copy(EXAMPLES / "image_advice.py", product.folder)
    kubeconfig = json.loads(Path(product.env["KUBECONFIG"]).read_text())
    cluster = kubeconfig["clusters"][0]["cluster"]
    cluster["certificate-authority"] = shutil.copy(cluster["certificate-authority"], product.folder)
    (copy := product.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    product.configure({"kubernetes": {"kubeconfig": copy}})
    for path in (product.folder, *product.folder.iterdir()):
        path.chmod(0o755)
    product.executable = image.launcher(container, product.folder)
    product.start().wait_ready()

    lease = rig.add_lease("llm", image="vllm/vllm-openai:v0.6.3")
    rig.kubelet.exit_container(rig.pod(lease), 137, "OOMKilled")
    eventually(lambda: any("--swap-space" in each["note"] for each in rig.lease_events(lease)))
    provider.order(gpu=8).close()
    eventually(lambda: provider.available("gpu"), equals=8)
    assert "node1" in product.get("/").text
    assert product.logs(level="error") == []
    product.stop()


def test_the_guides_derived_image_has_its_dependency(image, container, tmp_path):
    write_files_of("docs/writing-plugins.md", tmp_path)
    image.build("derived", tmp_path / "Dockerfile", tmp_path, IMAGE="localhost/akash-ext")
    derived = image.container("derived")
    assert image.run(derived, "id", "-u") == "65532"
    image.run(derived, "python", "-c", "import akash_ext, httpx")
