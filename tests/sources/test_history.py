import pytest

from akash_ext.testing import Replay, make_lease_id, make_pod
from tests.plugins.pod_status.statuses import (
    at,
    container,
    crashed,
    disrupted,
    ended,
    pod,
    rejected,
    running,
    start,
    terminated,
    waiting,
)

DAY = 86400


def counted(replay, namespace="lease1"):
    lease = replay.lease(namespace)
    return len(lease.history), dict(lease.exit_counts)


def crash(replay, times, name="web-0", namespace="lease1"):
    web = make_pod(name, namespace=namespace)
    for _ in range(times):
        web = replay.exit(web)
        replay.advance(1)


def nth_exit(n, **options):
    exit = terminated(1, started=10 * n - 9, finished=10 * n)
    return pod(container(running(10 * n + 1), exit, restarts=n), **options)


def test_an_exit_outlives_its_pod_our_restart_and_its_lease_by_seven_days():
    replay = start()
    replay.put(web := crashed(137, "OOMKilled"))
    replay.remove(web)
    replay.restart()
    replay.end_lease("lease1")
    replay.advance(7 * DAY - 1)
    replay.restart()

    [exit] = replay.lease().history
    assert (exit.reason, exit.diagnosis.side) == ("OOMKilled", "tenant")
    replay.advance(1)
    assert replay.lease() is None
    replay.restart()
    assert replay.lease() is None


@pytest.mark.parametrize("reason", ["Error", "StartError"])
def test_an_exit_counts_once_through_every_state_that_shows_it(reason):
    first, second = terminated(128, reason), terminated(128, reason, started=10, finished=11)
    replay = start()
    for status in (
        container(first),
        container(waiting("CrashLoopBackOff"), first),
        container(second, first, restarts=1),
        container(waiting("CrashLoopBackOff"), second, restarts=1),
        container(running(30), second, restarts=2),
    ):
        replay.put(pod(status))
        replay.restart()

    assert counted(replay) == (2, {"web": 2})
    assert [exit.restart_count for exit in replay.lease().history] == [1, 2]


def test_exits_that_were_missed_are_counted_and_stay_so_when_the_pod_is_replaced():
    replay = start()
    replay.put(nth_exit(4))
    replay.put(nth_exit(9))
    assert counted(replay) == (2, {"web": 9})

    replay.remove(nth_exit(9))
    namesake = container(running(201), terminated(1, started=150, finished=200), restarts=1)
    replay.put(pod(namesake, created=100))
    assert counted(replay) == (3, {"web": 10})


def test_a_missed_exit_that_turns_up_is_not_counted_again():
    replay = start()
    replay.put(nth_exit(3))
    replay.put(nth_exit(2))

    assert counted(replay) == (2, {"web": 3})


@pytest.mark.parametrize("first_seen", [0, 1, 2])
def test_an_eviction_is_one_exit_whatever_the_kubelet_adds_later(first_seen):
    invented = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
    evicted = {"phase": "Failed", "reason": "Evicted", "message": "low"}
    not_ready = [{"type": "Ready", "status": "False", "lastTransitionTime": at(2)}]
    statuses = [
        pod(container(terminated(137))),
        pod(container(terminated(137)), **evicted),
        pod(container(invented, invented, restarts=1), conditions=not_ready, **evicted),
    ]
    replay = start()
    for status in statuses[first_seen:]:
        replay.put(status)
    replay.restart()

    assert counted(replay) == (1, {"web": 1})
    assert replay.lease().history[0].reason == "Evicted"


def test_a_pod_on_a_lost_node_gets_its_exit_code_when_the_node_returns():
    replay = start()
    replay.put(disrupted("DeletionByTaintManager", running(-600)))
    replay.put(disrupted("DeletionByTaintManager", terminated(255, "Unknown"), phase="Failed"))

    [exit] = replay.lease().history
    assert (exit.exit_code, exit.diagnosis.side) == (255, "provider")


def test_a_pod_that_is_first_seen_as_it_is_deleted_is_recorded():
    replay = start()
    replay.put(pod(container(running())))
    replay.remove(ended("Evicted", "low", deleting=True))

    assert counted(replay) == (1, {"web": 1})


def test_dropped_exits_are_not_counted_again_after_our_restart():
    replay = start(config={"history": {"exits_per_service": 5}})
    replay.put(*(rejected("Evicted", "low", name=f"web-{n}", created=n // 3) for n in range(50)))
    replay.restart()

    assert counted(replay) == (5, {"web": 50})


def test_rejected_pods_are_one_entry_that_is_no_exit_and_displaces_none():
    replay = start(config={"history": {"exits_per_service": 5}})
    crash(replay, 3)
    storm = [rejected(name=f"web-r{n}", created=10 + n // 3) for n in range(50)]
    replay.put(*storm[:30])
    replay.restart()
    replay.put(*storm)

    assert counted(replay) == (4, {"web": 3})
    assert [exit.rejected_pods for exit in replay.lease().history] == [0, 0, 0, 50]


def test_a_noisy_service_costs_only_its_own_history():
    replay = start(config={"history": {"exits_per_lease": 8}})
    crash(replay, 2, "db-0")
    crash(replay, 20)

    assert counted(replay) == (8, {"db": 2, "web": 20})
    assert [exit.restart_count for exit in replay.lease().history] == [1, 2, *range(15, 21)]


def test_the_total_is_bounded_at_the_cost_of_ended_and_then_noisy_leases():
    replay = start(config={"history": {"exits_in_total": 20}})
    crash(replay, 3, namespace="ended")
    replay.end_lease("ended")
    crash(replay, 2, namespace="quiet")
    crash(replay, 30, namespace="noisy")
    replay.restart()

    assert replay.lease("ended") is None
    assert counted(replay, "quiet") == (2, {"web": 2})
    kept, counts = counted(replay, "noisy")
    assert (17 <= kept <= 18, counts) == (True, {"web": 30})


def test_a_lease_without_exits_is_kept_after_its_end_within_bounds(monkeypatch):
    monkeypatch.setattr("akash_ext.sources.history.MOST_ENDED_WITHOUT_EXITS", 2)
    replay = start()
    crash(replay, 1)
    replay.end_lease("lease1")
    names = ["quiet1", "quiet2", "quiet3"]
    for name in names:
        replay.put(make_pod(namespace=name))
        replay.advance(1)
        replay.end_lease(name)
    replay.restart()

    assert [name for name in ("lease1", *names) if replay.lease(name)] == ["lease1", *names[1:]]
    assert replay.lease("quiet3").ended_at
    replay.advance(7 * DAY)
    assert replay.lease("quiet3") is None


def test_one_tenants_crash_loops_cost_only_that_tenants_history():
    replay = Replay({}, config={"history": {"exits_in_total": 60}})
    for dseq, name in enumerate(("ended", "running"), start=1):
        replay.start_lease(name, make_lease_id(dseq=dseq, owner=f"akash1{name}"))
        crash(replay, 12, namespace=name)
    replay.end_lease("ended")
    for dseq in range(10, 40):
        replay.start_lease(f"noisy{dseq}", make_lease_id(dseq=dseq, owner="akash1noisy"))
        crash(replay, 5, namespace=f"noisy{dseq}")

    assert [len(replay.lease(name).history) for name in ("ended", "running")] == [12, 12]
    assert sum(len(replay.lease(f"noisy{dseq}").history) for dseq in range(10, 40)) <= 36


def test_one_tenants_many_short_leases_push_out_only_its_own(monkeypatch):
    monkeypatch.setattr("akash_ext.sources.history.MOST_ENDED_WITHOUT_EXITS", 5)
    replay = Replay({})
    for dseq, owner in enumerate(["akash1quiet", *["akash1noisy"] * 10], start=1):
        replay.start_lease(f"lease{dseq}", make_lease_id(dseq=dseq, owner=owner))
        replay.put(make_pod(namespace=f"lease{dseq}"))
        replay.end_lease(f"lease{dseq}")
        replay.advance(1)
    assert [dseq for dseq in range(1, 12) if replay.lease(f"lease{dseq}")] == [1, 8, 9, 10, 11]
