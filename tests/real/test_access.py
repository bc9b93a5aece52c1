"""The three roads to the provider: the API server's proxy, the Services, and its public name."""

import json
import shutil
import ssl

from tests.deploy.chart import ALL_ACTIONS, NAMESPACE, RELEASE, Release
from tests.real.confinement import PUBLIC_HOST, SERVICE_ACCOUNT
from tests.real.test_incidents import offers
from tests.rig import eventually

BY_SERVICE = {"provider": {"status_url": None, "inventory_url": None}}


def releases_capacity(provider):
    provider.refuse(provider.spammer)
    provider.wait_for_drop(provider.spammer.order(gpu=8))
    offers(provider, 8)


def in_a_pod(rig, changes=None):
    """The chart's controller, with nothing but what the kubelet gives a pod."""
    release = Release(rig).install({"config": {"actions": {"allow": ALL_ACTIONS}}})
    plane = rig.control_plane
    (SERVICE_ACCOUNT / "token").write_text(plane.token_for(NAMESPACE, RELEASE))
    shutil.copy(plane.key_pair.certificate, SERVICE_ACCOUNT / "ca.crt")
    product = release.process("deployments", RELEASE, BY_SERVICE)
    product.configure(changes or {})
    del product.env["KUBECONFIG"]
    product.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    product.env |= {"KUBERNETES_SERVICE_PORT": str(plane.port)}
    return product


def sources(product):
    report = json.loads(product.command("check", "--json").stdout)
    return {source["name"]: source for source in report["sources"]}


def test_from_outside_through_the_api_servers_proxy(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    product = rig.start_product(BY_SERVICE)

    releases_capacity(provider)

    assert {source["state"] for source in sources(product).values()} == {"ok"}
    proxied = rig.audit.requests(resource="services", subresource="proxy", code=200)
    assert len({request.name for request in proxied}) == 2


def test_in_a_pod_with_the_charts_service_account(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    product = in_a_pod(rig).start("run").wait_ready()

    releases_capacity(provider)

    eventually(lambda: product.logs("action done", action="refresh-inventory", result="worked"))
    assert {source["state"] for source in sources(product).values()} == {"ok"}
    assert product.findings(plugin="host") == []
    assert rig.audit.requests(subresource="proxy") == []


def test_the_certificate_can_be_verified_only_by_the_public_name(rig, start_provider):
    rig.add_node("node1")
    provider = start_provider()
    certificate = rig.folder / "provider.crt"
    certificate.write_text(ssl.get_server_certificate((PUBLIC_HOST, 8443)))
    product = in_a_pod(rig, {"provider": {"verify_tls": True, "ca_file": certificate}})

    assert "needs provider.status_url" in sources(product)["provider"]["error"]

    product.configure({"provider": {"status_url": provider.url}})
    assert sources(product)["provider"] == {"name": "provider", "state": "ok", "error": None}
