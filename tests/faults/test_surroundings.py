"""The kubeconfig, the log's reader or the cluster is not as it was at the start."""

import os
import secrets

import pytest

from akash_ext import Unavailable
from akash_ext.config import KubernetesConfig
from akash_ext.kube.client import Kube
from tests.host.support import crash, install, only, wait_until_stored
from tests.rig import eventually
from tests.rig.processes import spawn
from tests.rig.product import EXECUTABLE


def test_credentials_that_are_read_again_never_lead_to_another_cluster(rig, tmp_path):
    first, other, file = rig.start_proxy(), rig.start_proxy(), tmp_path / "kubeconfig"
    file.write_bytes(first.kubeconfig().read_bytes())
    kube = Kube(KubernetesConfig(kubeconfig=str(file)))
    kube.get("/version")
    file.write_bytes(other.kubeconfig().read_bytes())
    first.refuse(401)
    with pytest.raises(Unavailable, match="another cluster"):
        kube.get("/version")
    assert other.requests == []


def test_a_token_that_cannot_be_sent_is_not_printed(rig):
    secret = secrets.token_hex()
    kubeconfig = rig.control_plane.kubeconfig(token=f"{secret}\n{secret}")
    result = rig.product(kubeconfig=kubeconfig).command("check")
    assert (result.returncode, "line break" in result.stdout) == (3, True)
    assert secret not in result.stdout + result.stderr


def test_it_goes_on_when_nobody_reads_its_log(scene):
    product = scene.rig.product({"plugins": only("pod-status")})
    reader, writer = os.pipe()
    os.close(reader)
    command = [EXECUTABLE, "run", "--config", product.config_file]
    product.process = spawn(command, stderr=writer, env=product.env)
    os.close(writer)
    crash(scene.rig, scene.lease, 101)
    wait_until_stored(scene.rig, scene.lease, [101])
    eventually(lambda: scene.exit_events(101))


RAISES = "from akash_ext import hookimpl\n@hookimpl\ndef inventory_gate():\n    raise KeyError"


def test_a_finding_opened_before_it_could_lead_is_not_opened_again(scene):
    rig, proxy = scene.rig, scene.rig.start_proxy()
    refusal = proxy.refuse(403, "POST", "/leases")
    env = install(rig.folder / "site", broken=RAISES)
    config = {"plugins": only("broken")}
    product = rig.start_product(config, kubeconfig=proxy.kubeconfig(), env=env, wait=False)
    product.wait_for_finding("plugin-failed")
    refusal.release()
    product.wait_ready().wait_for_finding("plugin-failed")
    assert len(product.logs("finding opened", code="plugin-failed")) == 1
