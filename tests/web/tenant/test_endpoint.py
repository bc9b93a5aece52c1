import json

import pytest
from msgspec.structs import replace

from akash_ext.testing import START, make_pod
from tests.plugins.pod_status.statuses import (
    SECRET,
    container,
    crashed,
    ended,
    pod,
    rejected,
    running,
    waiting,
)
from tests.rig import eventually
from tests.rig.objects import OWNER, PROVIDER
from tests.web.tenant.served import PODS, fetch
from tests.web.tenant.wallet import Wallet, at_provider, bearer, granular

ELSEWHERE = OWNER
BOTH = {"web", "db"}


def test_pods_and_history_come_with_their_diagnosis(served):
    served.replay.exit(make_pod("web-0"), 137, "OOMKilled")
    served.replay.advance(90)

    response = served.get()

    assert response.headers["Cache-Control"] == "no-store"
    assert response.json().keys() == {"pods", "history"}
    (db, web), [exit] = response.json()["pods"], response.json()["history"]
    shared = {
        "namespace": "lease1",
        "name": "web-0",
        "service": "web",
        "restart_count": 1,
        "exit_code": 137,
        "reason": "OOMKilled",
        "oom": "yes",
        "started_at": "2029-12-31T12:00:00Z",
        "finished_at": "2030-01-01T12:00:00Z",
        "diagnosis": {
            "cause": "The container ran out of memory and was killed, "
            "most likely at the memory limit of 16Gi.",
            "side": "tenant",
            "next_step": "Raise resources.memory.size in the SDL and deploy anew, "
            "or use less memory.",
        },
    }
    assert web == shared | {"running_seconds": 90, "service_restarts": 1}
    assert exit == shared | {
        "container": "web",
        "node": "node1",
        "at": "2030-01-01T12:00:00Z",
        "restarted_at": "2030-01-01T12:00:00Z",
        "memory_limit": 16 * 2**30,
        "rejected_pods": 0,
    }
    assert (db["diagnosis"], db["service_restarts"]) == (None, 0)


def test_an_exit_that_no_plugin_diagnoses_is_still_served(served):
    # Past the replay, so that its loop does not turn.
    served.replay._world.put_pod(crashed(137, name="api-0"))

    [exit] = served.get().json()["history"]
    assert (exit["exit_code"], exit["diagnosis"]) == (137, None)


def test_a_waiting_pod_has_a_diagnosis_until_it_starts(served):
    served.replay.put(pod(container(waiting("ErrImagePull")), name="api-0"))
    assert "cannot be pulled" in served.get().json()["pods"][0]["diagnosis"]["cause"]

    served.replay.put(pod(container(running()), name="api-0"))
    assert served.get().json()["pods"][0]["diagnosis"] is None


def test_an_evicted_pods_successor_does_not_read_as_never_restarted(served):
    served.replay.put(evicted := ended("Preempting", f"to admit {SECRET}", name="web-old"))
    assert SECRET not in served.get().text
    served.replay.remove(evicted)

    web = served.get().json()["pods"][1]
    assert (web["name"], web["restart_count"], web["service_restarts"]) == ("web-0", 0, 1)


def test_an_ended_lease_is_served_until_its_history_goes(served):
    served.replay.exit(make_pod("web-0"))
    served.replay.end_lease("lease1")
    served.replay.restart()
    answer = served.get().json()
    assert (answer["pods"], len(answer["history"])) == ([], 1)

    served.replay.advance(7 * 86400)
    assert served.get().status_code == 404


def test_a_storm_gives_a_bounded_answer_that_keeps_up(served):
    served.replay.put(*(rejected(name=f"web-r{n}") for n in range(300)))
    answer = served.get().json()
    assert (len(answer["pods"]), len(answer["history"])) == (22, 1)

    served.replay.put(rejected(name="web-last"))
    eventually(lambda: served.get().json()["history"][0]["rejected_pods"], equals=301)


def test_someone_elses_lease_looks_like_none(served):
    stranger = Wallet()
    served.add_lease("lease2", stranger, 2000)
    served.replay.put(replace(make_pod("other-0"), namespace="lease2"))

    answers = [served.get(f"/lease/{id}/pods") for id in ("2000/1/1", "3000/1/1", "1000/2/1")]

    seen = {(a.status_code, a.text, str({**a.headers, "date": ""})) for a in answers}
    assert [(status, json.loads(text)) for status, text, _ in seen] == [
        (404, {"message": "no such lease"})
    ]
    assert served.get("/lease/2000/1/1/pods", wallet=stranger).status_code == 200


def test_two_owners_of_one_dseq_each_see_their_own(served):
    served.add_lease("lease2", other := Wallet(), 1000)
    served.replay.put(make_pod("other-0", namespace="lease2"))

    assert [row["name"] for row in served.get(wallet=other).json()["pods"]] == ["other-0"]
    assert [row["name"] for row in served.get().json()["pods"]] == ["db-0", "web-0"]


ACCESS = [
    ({"access": "full"}, BOTH),
    ({"access": "scoped", "scope": ["logs", "status"]}, BOTH),
    ({"access": "scoped", "scope": ["logs", "events"]}, None),
    (at_provider(PROVIDER, access="full"), BOTH),
    (at_provider(ELSEWHERE, access="full"), None),
    (at_provider(PROVIDER, access="scoped", scope=["status"]), BOTH),
    (at_provider(PROVIDER, access="scoped", scope=["shell"]), None),
    (granular(PROVIDER, {}), {"web"}),
    (granular(PROVIDER, {"gseq": 1, "oseq": 1}), {"web"}),
    (granular(PROVIDER, {"gseq": 0, "oseq": 0}), {"web"}),
    (granular(PROVIDER, {}, {"gseq": 1, "services": ["db"]}), BOTH),
    (granular(PROVIDER, {}, {"scope": ["logs"], "services": ["db"]}), {"web"}),
    (granular(PROVIDER, {"services": ["absent"]}), set()),
    (granular(PROVIDER, {"dseq": 1001}), None),
    (granular(PROVIDER, {"gseq": 2}), None),
    (granular(PROVIDER, {"gseq": 1, "oseq": 2}), None),
    (granular(PROVIDER, {"scope": ["logs"]}), None),
    (granular(ELSEWHERE, {}), None),
    (
        {
            "access": "granular",
            "permissions": [
                {"provider": ELSEWHERE, "access": "full"},
                *granular(PROVIDER, {})["permissions"],
            ],
        },
        {"web"},
    ),
]


def test_each_access_level_shows_what_it_grants_and_no_more(served):
    served.replay.exit(make_pod("web-0"))
    served.replay.exit(make_pod("db-0"))

    for leases, services in ACCESS:
        response = served.get(leases=leases)
        assert response.status_code == (401 if services is None else 200), leases
        for rows in () if services is None else response.json().values():
            assert {row["service"] for row in rows} == services, leases


def test_a_token_for_one_lease_cannot_tell_which_others_exist(served):
    leases = granular(PROVIDER, {"dseq": 5})
    there, absent = (served.get(f"/lease/{dseq}/1/1/pods", leases=leases) for dseq in (1000, 6))

    assert (there.status_code, there.text) == (absent.status_code, absent.text)


def test_no_or_a_bad_token_is_401(served):
    good = served.wallet.token(START)
    forged = Wallet().token(START, iss=served.wallet.address)
    expired = served.wallet.token(START, exp=1)

    for value in (None, "Bearer", f"Basic {good}", f"Bearer {good} x", "Bearer \xff.\xfe.\xfd"):
        response = fetch(served.url + PODS, headers={"Authorization": value})
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    for token, why in ((forged, "signature"), (expired, "expired")):
        response = fetch(served.url + PODS, headers=bearer(token))
        assert (response.status_code, why in response.json()["message"]) == (401, True)
    assert fetch(f"{served.url}{PODS}?token={good}").status_code == 401
    assert fetch(served.url + PODS, headers={"Authorization": f"bearer {good}"}).ok


@pytest.mark.parametrize("dseq", ["abc", "-1", "1e3", "1_000", "\u0661", "9" * 5000])
def test_what_is_no_sequence_number_is_400(served, dseq):
    assert served.get(f"/lease/{dseq}/1/1/pods").status_code == 400


def test_there_is_no_other_route(served):
    for path in ("/", "/healthz", "/readyz", "/metrics", "/findings", "/status", PODS + "/"):
        assert served.get(path).status_code == 404
    assert fetch(served.url + "/bid", "POST").status_code == 404
    assert fetch(served.url + PODS, "POST").status_code == 405


def test_a_browser_console_may_ask_and_read_errors(served):
    origin = {"Origin": "https://console.example"}
    asking = {"Access-Control-Request-Method": "GET"}
    asking["Access-Control-Request-Headers"] = "authorization,content-type"

    preflight = fetch(served.url + PODS, "OPTIONS", headers=origin | asking)
    answer = fetch(served.url + PODS, headers=origin | bearer(served.wallet.token(START)))
    refusal = fetch(served.url + PODS, headers=origin)

    assert [each.status_code for each in (preflight, answer, refusal)] == [200, 200, 401]
    for response in (preflight, answer, refusal):
        assert response.headers["Access-Control-Allow-Origin"] == "*"
        assert "Access-Control-Allow-Credentials" not in response.headers


def test_not_knowing_is_never_told_as_no_such_lease(served):
    served.started = False
    assert served.get().status_code == 503

    served.started = True
    assert "Akash-Ext-Stale" not in served.get().headers
    served.replay.set_source("kubernetes", "unknown")
    assert served.get().headers["Akash-Ext-Stale"] == "true"
    assert served.get("/lease/5/1/1/pods").status_code == 503
