from datetime import timedelta
from itertools import pairwise

import pytest
from msgspec.structs import replace

from akash_ext import ConfigError, PublishEvent
from akash_ext.actions.publish_event import MAX_NOTE_BYTES
from akash_ext.testing import START, Replay, make_pod
from akash_ext_pod_status import PodStatus
from tests.plugins.pod_status.statuses import (
    at,
    container,
    crashed,
    ended,
    notes,
    pod,
    rejected,
    running,
    start,
    terminated,
    unschedulable,
    waiting,
)
from tests.plugins.pod_status.test_diagnosis import FAILURES

HOUR = 3600
AT_RISK = "The provider may close the lease"


def crash(replay, web, times, every):
    for _ in range(times):
        web = replay.exit(web)
        replay.advance(every)
    return web


def test_an_exit_is_published_once_with_all_its_facts():
    replay = start()
    replay.put(pod(container(running(2), terminated(137), restarts=1)))
    replay.restart()
    replay.advance(40 * 60)
    replay.restart()

    [event] = replay.done(PublishEvent)
    assert (event.reason, event.pod, event.service) == ("ContainerExited", "web-0", "web")
    assert event.warning
    assert event.note == (
        "The container was killed, probably at the memory limit of 16Gi; SIGKILL can have other "
        "senders. Next step: If its memory use was near the limit, raise resources.memory.size "
        "in the SDL and deploy anew. Side: unknown. "
        "web stopped at 2030-01-01T12:00:00Z: exit code 137 (Error); restart count 1; "
        "ran for 10 min; restarted 2030-01-01T12:00:02Z; memory limit 16Gi; pod web-0."
    )


def test_the_summary_names_the_history_endpoint_if_it_has_a_public_url():
    for url, history in [("", None), ("https://status.invalid/", "https://status.invalid/lease")]:
        config = {"http": {"tenant_public_url": url}}
        replay = start(settings={"single_events_per_hour": 0}, config=config)
        replay.put(crashed(137))

        [summary] = notes(replay)
        assert summary.partition(" History: ")[2] == (f"{history}/1000/1/1/pods" if url else "")


def test_a_restart_that_comes_later_is_told_without_repeating_the_exit():
    replay = start()
    replay.put(pod(container(terminated(137))))
    assert len(notes(replay)) == 1
    replay.put(pod(container(waiting("CrashLoopBackOff"), terminated(137))))
    replay.advance(10)
    replay.restart()
    replay.put(pod(container(running(10), terminated(137), restarts=1)))

    _, restart = replay.done(PublishEvent)
    assert (restart.reason, restart.warning) == ("ContainerRestarted", False)
    assert restart.note == f"web was restarted at {at(10)} in pod web-0; restart count 1."


def test_an_exit_from_long_before_our_start_is_published_once():
    replay = start(start=START + timedelta(days=3))
    replay.put(crashed(137))
    for _ in range(4):
        replay.restart()
        replay.advance(HOUR)

    assert len(notes(replay, "ContainerExited")) == 1
    assert [finding.severity for finding in replay.findings()] == ["info"]


def test_an_exit_seen_while_paused_is_published_on_resuming():
    replay = start()
    replay.pause()
    replay.put(crashed(137))
    replay.advance(600)
    assert notes(replay) == []

    replay.pause(False)
    assert len(notes(replay, "ContainerExited")) == 1


def test_three_exits_an_hour_go_singly_and_the_rest_into_the_summary():
    replay = start(config={"history": {"exits_per_service": 5}})
    web = crash(replay, make_pod(), 3, every=60)
    assert (len(notes(replay, "ContainerExited")), notes(replay, "ServiceSummary")) == (3, [])

    web = crash(replay, web, 27, every=60)
    replay.restart()
    web = crash(replay, web, 30, every=60)
    assert len(notes(replay, "ContainerExited")) == 3
    assert f"web has stopped 60 times, most recently at {at(3540)}" in notes(replay)[-1]

    crash(replay, web, 10, every=60)
    told = notes(replay, "ContainerExited")
    assert len(told) == 6
    assert "restart count 61;" in told[3]


def test_each_service_has_its_own_quota_and_summary():
    replay = start(settings={"single_events_per_hour": 1})
    crash(replay, make_pod("web-0"), 2, every=10)
    crash(replay, make_pod("db-0"), 2, every=10)

    events = replay.done(PublishEvent)
    assert [(event.service, event.reason) for event in events] == [
        (service, reason)
        for service in ("web", "db")
        for reason in ("ContainerExited", "ServiceSummary")
    ]
    assert len({event.key for event in events}) == 4


def test_with_no_single_events_there_is_only_the_summary():
    replay = start(settings={"single_events_per_hour": 0})
    replay.put(crashed(137))

    [event] = replay.done(PublishEvent)
    assert (event.reason, "exit code 137" in event.note) == ("ServiceSummary", True)


def test_something_stays_visible_for_as_long_as_the_lease_lives():
    replay = start()
    replay.put(crashed(139))
    replay.advance(40 * 24 * HOUR)

    times = [*(action.started_at for action in replay.actions), replay.now]
    assert max(later - earlier for earlier, later in pairwise(times)) < timedelta(minutes=50)
    summaries = replay.done(PublishEvent)[1:]
    assert {(event.key, event.keep_current) for event in summaries} == {("summary/web", True)}
    assert f"stopped once, at {at(0)}: exit code 139" in summaries[-1].note
    assert f"running since {at(0)}" in summaries[-1].note
    assert not summaries[-1].warning

    replay.end_lease("lease1")
    replay.advance(2 * HOUR)
    assert (replay.findings(), len(replay.actions)) == ([], len(times) - 1)


def test_a_finding_is_a_warning_while_recent_or_current():
    def warned_of():
        return {f.details["service"] for f in replay.findings() if f.severity == "warning"}

    replay = start()
    backing_off = pod(container(waiting("CrashLoopBackOff"), terminated(1)), name="db-0")
    replay.put(crashed(1), backing_off, rejected(name="gone-0"))
    replay.advance(HOUR - 1)
    assert warned_of() == {"web", "db", "gone"}

    replay.advance(1)
    assert (warned_of(), len(replay.findings())) == ({"db", "gone"}, 3)


def test_each_bout_of_trouble_opens_and_closes_a_warning():
    replay = start()
    crash(replay, make_pod(), 2, every=5 * HOUR)

    warnings = [change.kind for change in replay.changes if change.severity == "warning"]
    assert warnings == ["opened", "closed"] * 2
    assert len(notes(replay, "ContainerExited")) == 2


def test_a_crash_loop_warns_of_closure_until_it_is_over():
    replay = start()
    crash(replay, make_pod(), 3, every=20)
    assert [AT_RISK in note for note in notes(replay)] == [False, False, True]

    replay.advance(HOUR)
    assert AT_RISK not in notes(replay)[-1]


def test_a_crash_loop_that_began_before_our_start_is_counted_and_warned_of():
    replay = start()
    replay.put(pod(container(waiting("CrashLoopBackOff"), terminated(0, "Completed"), 27)))

    [note] = notes(replay)
    assert AT_RISK in note
    assert "stopped 28 times" in replay.findings()[0].message


def test_replicas_that_each_stop_once_are_no_crash_loop():
    replay = start()
    replay.put(*(crashed(255, "Unknown", name=f"web-{n}") for n in range(4)))

    assert AT_RISK not in str(notes(replay))


def test_an_eviction_never_reads_as_no_restarts():
    replay = start()
    evicted = FAILURES["disk"][0]
    replay.put(evicted, pod(container(running(5)), name="web-1"))
    replay.remove(evicted)
    replay.restart()
    replay.advance(HOUR)

    assert "restart count 0" not in str(notes(replay))
    assert "web has stopped once" in notes(replay)[-1]
    assert "disk limit of 10Gi" in notes(replay)[-1]


def test_an_exit_that_turns_out_to_be_an_eviction_is_corrected():
    replay = start()
    replay.put(pod(container(terminated(137))))
    replay.put(ended("Evicted", "The node was low on resource: memory. "))

    exit, summary = notes(replay)
    assert "probably at the memory limit" in exit
    assert "stopped once" in summary
    assert "the node ran low on memory" in summary


def test_a_storm_of_12000_dead_pods_gives_one_event_and_a_summary_a_minute():
    replay = start()
    replay.pause()
    dead = rejected(gpus=1)
    for second in range(120):
        if second == 10:
            replay.pause(False)
        names = [f"web-{second}-{n}" for n in range(100)]
        exits = [replace(dead.exits[0], id=name, pod=name, at=replay.now) for name in names]
        replay.put(*(replace(dead, name=e.pod, uid=e.pod, exits=(e,)) for e in exits))
        replay.advance(1)
    replay.advance(60)

    assert len(notes(replay, "PodEnded")) == 1
    summaries = notes(replay, "ServiceSummary")
    assert len(summaries) == 3
    assert "has had 12,000 pods rejected" in summaries[-1]
    assert "stopped" not in str(notes(replay))
    assert AT_RISK in summaries[-1]


def test_a_tenant_is_not_told_of_a_short_wait_for_a_node():
    replay = start()
    replay.put(unschedulable(created=0))
    replay.advance(10)
    replay.put(pod(container(running(10)), created=0))
    replay.advance(HOUR)

    assert replay.actions == []
    assert {change.finding.code for change in replay.changes} == {"pod-unplaceable"}


def test_a_pod_that_cannot_start_is_told_of_and_so_is_its_recovery():
    replay = start()
    replay.put(unschedulable(created=0))
    replay.advance(15)
    [note] = notes(replay)
    assert f"web cannot start (pod web-0, created {at(0)}). {AT_RISK}" in note

    replay.advance(60)
    replay.put(pod(container(running(75)), created=0))
    assert notes(replay)[1:] == [
        f"web is no longer kept from starting. It has been running since {at(75)}."
    ]
    assert [finding.severity for finding in replay.findings()] == ["info"]

    replay.advance(2 * HOUR)
    assert (replay.findings(), len(notes(replay))) == ([], 2)


def test_the_kubelets_retries_of_a_pull_cause_no_new_events():
    replay = start()
    for reason in ("ErrImagePull", "ImagePullBackOff") * 3:
        replay.put(pod(container(waiting(reason))))
        replay.advance(60)

    assert len(notes(replay)) == 1


@pytest.mark.parametrize("failed", [case[0] for case in FAILURES.values()], ids=FAILURES)
def test_notes_fit_uncut_with_the_longest_names(failed):
    service, name = "s" * 63, "s" * 63
    exits = tuple(replace(e, service=service, pod=name, restart_count=99999) for e in failed.exits)
    replay = start(config={"http": {"tenant_public_url": "https://".ljust(100, "u")}})
    replay.put(replace(failed, service=service, name=name, exits=exits, restart_count=99999))
    replay.advance(HOUR)
    replay.put(replace(FAILURES["pull"][0], service=service, name=name, uid="other"))
    replay.advance(60)

    assert max(len(note.encode()) for note in notes(replay)) <= MAX_NOTE_BYTES


@pytest.mark.parametrize("table", [{"single_events_per_hour": -1}, {"recent_seconds": "long"}])
def test_nonsense_settings_are_refused(table):
    with pytest.raises(ConfigError, match=next(iter(table))):
        Replay({"pod-status": PodStatus}, config={"plugins": {"pod-status": table}})


def test_a_service_that_runs_again_is_not_said_to_be_in_a_crash_loop():
    replay = start()
    replay.put(pod(container(waiting("CrashLoopBackOff"), terminated(1), restarts=4)))
    assert "It is in a crash loop" in replay.findings()[0].message
    for restarts in (5, 6, 7):
        replay.advance(60)
        ended_at = 60 * (restarts - 4)
        replay.put(pod(container(running(ended_at), terminated(1, finished=ended_at), restarts)))
    replay.advance(120)

    [finding] = replay.findings()
    [summary] = [event.note for event in finding.requests if event.reason == "ServiceSummary"]
    for said in (finding.message, summary):
        assert f"running again since {at(180)}. If it keeps stopping" in said
        assert "crash loop" not in said
