import json

from tests.rig import CANARY, eventually, free_port, objects
from tests.rig.certificates import self_signed
from tests.web.tenant.js_client import mint
from tests.web.tenant.served import fetch
from tests.web.tenant.wallet import bearer, granular


def test_a_tenant_with_the_real_clients_token_and_the_operator_see_the_same_lasting_account(rig):
    owner, (full, only_db, only_logs) = mint(
        {},
        {"leases": granular(objects.PROVIDER, {"services": ["db"]})},
        {"leases": {"access": "scoped", "scope": ["logs"]}},
    )
    rig.add_node("node1")
    lease = rig.add_lease("web", owner=owner, dseq=1000)
    rig.add_lease("db", owner=owner, dseq=1000)
    rig.add_lease("namesake", dseq=1000)
    rig.add_lease("other", dseq=2000)
    pair, address = self_signed(rig.folder, "tenant"), f"127.0.0.1:{free_port()}"
    files = {"tenant_cert_file": pair.certificate, "tenant_key_file": pair.key}
    product = rig.start_product({"http": {"tenant_listen": address, **files}})

    def get(token, path="/lease/1000/1/1/pods"):
        return fetch(f"https://{address}{path}", headers=bearer(token), verify=pair.certificate)

    def history():
        return [(row["reason"], row["diagnosis"]["side"]) for row in get(full).json()["history"]]

    def shown_to_the_operator():
        document = json.loads(product.command("lease", "1000", "--json").stdout)
        assert len(document["leases"]) == 2
        return document["history"]

    web = rig.kubelet.exit_container(rig.pod(lease, "web"), 137, "OOMKilled", message=CANARY)
    rig.api.delete(rig.kubelet.evict(web))
    rig.pod(lease, "web")
    both = [("OOMKilled", "tenant"), ("Evicted", "tenant")]
    eventually(history, equals=both)
    assert [row["service"] for row in get(only_db).json()["pods"]] == ["db"]
    assert get(only_logs).status_code == 401
    assert get(full, "/lease/2000/1/1/pods").status_code == 404
    assert get(full, "/findings").status_code == 404

    assert product.stop() == 0
    rig.audit.mark()
    table = product.command("lease", "1000")
    assert rig.audit.writes() == []
    assert (table.returncode, table.stderr) == (0, "")
    for words in (lease.order_id, "namesake-", "the latest 2 of 2", "137   Evicted", "disk limit"):
        assert words in table.stdout

    rig.api.delete(rig.api.get("namespaces", lease.namespace))
    product.start().wait_ready()
    eventually(history, equals=both)
    assert shown_to_the_operator() == get(full).json()["history"]
    told = product.output() + table.stdout + get(full).text
    assert CANARY not in told
    assert full.rpartition(".")[2] not in told

    missing = product.command("lease", "3000")
    assert (missing.returncode, missing.stdout) == (2, "")
    assert (
        missing.stderr == "akash-ext: no lease has the dseq 3000, and no history of one is kept\n"
    )
