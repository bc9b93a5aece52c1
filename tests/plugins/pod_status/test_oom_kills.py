"""The kernel's word on a lack of memory, from its line to the tenant."""

import json
import uuid

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, OomKill, PublishEvent, Resources
from akash_ext.sources.gpus.kernel_log import parse_line
from akash_ext.sources.gpus.oom_kills import MAX_KILLS, OomKills, read_oom_kill
from akash_ext.testing import START, Replay, make_exit, make_node, make_pod
from akash_ext_pod_status import PodStatus
from tests.rig import eventually

UID, OTHER, CONTAINER = str(uuid.UUID(int=2**127 + 5)), str(uuid.UUID(int=7)), "ab" * 32
CERTAIN = "The kernel killed a process at your memory limit of 64Gi."


def systemd(uid, container):
    name = f"kubepods-burstable-pod{uid.replace('-', '_')}"
    pod = f"/kubepods.slice/kubepods-burstable.slice/{name}.slice"
    return pod, f"{pod}/cri-containerd-{container}.scope"


def cgroupfs(uid, container):
    return (pod := f"/kubepods/burstable/pod{uid}"), f"{pod}/{container}"


def mixed(uid, container):
    """containerd on cgroupfs beside a kubelet on systemd."""
    scope = f"/system.slice/containerd.service/kubepods-pod{uid.replace('-', '_')}.slice"
    return (path := f"{scope}:cri-containerd:{container}"), path


def line(uid=UID, container=CONTAINER, driver=systemd, full=None, task="python"):
    pod, victim = driver(uid, container)
    cause = "global_oom" if full == "node" else f"oom_memcg={full or pod}"
    constraint = "NONE" if full == "node" else "MEMCG"
    return (
        f"oom-kill:constraint=CONSTRAINT_{constraint},nodemask=(null),cpuset={container},"
        f"mems_allowed=0-1,{cause},task_memcg={victim},task={task},pid=4242,uid=0"
    )


def read(text):
    return read_oom_kill(parse_line(text.encode()))


@pytest.mark.parametrize("driver", [systemd, cgroupfs, mixed])
@pytest.mark.parametrize(
    ("full", "scope"), [(None, "limit"), ("node", "node"), ("/kubepods", "node")]
)
def test_each_spelling_names_the_pod_the_container_and_whose_memory(driver, full, scope):
    kill = read("6,100,5000000,-;" + line(driver=driver, full=full))
    assert kill == OomKill(pod_uid=UID, container_id=CONTAINER[:12], scope=scope)


@pytest.mark.parametrize(
    "forged",
    [
        "14,100,5000000,-;" + line(OTHER),
        "6,100,5000000,-;a[1]: segfault in " + line(OTHER),
        "6,100,5000000,-;a[1]: segfault in x\\x0a" + line(OTHER),
        " " * 15 + line(OTHER),
        "Jan  1 00:00:00 node1 tenant: " + line(OTHER),
        line(task=f"x,task_memcg={systemd(OTHER, CONTAINER)[1]},task=y"),
        line(container=f"{CONTAINER}/kubepods/pod{OTHER}/{CONTAINER}", driver=cgroupfs),
    ],
)
def test_no_text_of_a_tenants_names_anothers_pod(forged):
    assert (read(forged) or read(line())).pod_uid == UID


def test_a_flood_of_kills_is_bounded_and_repeats_are_no_news():
    kills = OomKills(())
    assert [kills.add(read(line()), START) for _ in range(3)] == [True, False, False]
    for number in range(100):
        kills.add(read(line(container=f"{number:012}" + "0" * 52)), START)
    assert len(kills.kills()) == MAX_KILLS


@pytest.fixture
def scene():
    replay = Replay({"pod-status": PodStatus()})
    pod = make_pod(container_id="first", limits=Resources(memory=64 * 2**30))
    replay.put(make_node(), make_node("node2"), pod)

    def kill(node="node1", **fields):
        kills = (
            OomKill(**{"pod_uid": pod.uid, "container_id": "first", "at": replay.now} | fields),
        )
        replay.change_node(node, agent=AgentReport(oom_kills=kills))

    def exit(code):
        ended = make_exit(pod, replay.now, code, restarted_at=replay.now, restart_count=1)
        replay.put(replace(pod, exits=(ended,), container_id="second", restart_count=1))

    return replay, kill, exit


def shown(replay):
    view = replay._world.lease_view("lease1")
    rows = (*view.pods(replay.now), *view.history())
    return {(row["oom"], row["diagnosis"]["side"], row["diagnosis"]["cause"]) for row in rows}


@pytest.mark.parametrize("code", [0, 1, 137])
@pytest.mark.parametrize("late", [False, True])
def test_an_exit_is_certain_whatever_its_code_and_whenever_the_line_comes(scene, code, late):
    replay, kill, exit = scene
    for step in (kill, lambda: exit(code))[:: -1 if late else 1]:
        step()
        replay.advance(2)
    replay.restart()
    replay.advance(60)
    assert shown(replay) == {("yes", "tenant", CERTAIN)}
    assert [CERTAIN in event.note for event in replay.done(PublishEvent)] == [False] * late + [True]


def test_a_node_that_runs_out_is_the_providers_side(scene):
    replay, kill, exit = scene
    kill(scope="node")
    exit(137)
    [(oom, side, cause)] = shown(replay)
    assert (oom, side, "provider's machine ran out of memory" in cause) == ("yes", "provider", True)


def test_a_container_that_lives_on_is_told_and_a_much_later_exit_is_its_own(scene):
    replay, kill, exit = scene
    kill()
    replay.advance(5)
    [event] = replay.done(PublishEvent)
    assert (event.reason, CERTAIN in event.note) == ("ProcessKilled", True)
    assert shown(replay) == {("yes", "tenant", CERTAIN)}
    replay.advance(3600)
    assert replay.findings() == []
    exit(1)
    assert shown(replay) == {("no", "tenant", "The program exited with an error of its own.")}


@pytest.mark.parametrize("wrong", [{"node": "node2"}, {"container_id": "older"}, {"pod_uid": "x"}])
def test_a_kill_elsewhere_explains_nothing(scene, wrong):
    replay, kill, exit = scene
    kill(**wrong)
    exit(137)
    assert {(oom, side) for oom, side, _ in shown(replay)} == {("maybe", "unknown")}


def test_on_a_cluster_the_agent_brings_the_line_after_the_exit(rig):
    rig.add_node("node1")
    pod = rig.pod(lease := rig.add_lease(memory="64Gi"))
    agent, product = rig.start_agent("node1"), rig.start_product()
    rig.kubelet.exit_container(pod, 1)
    eventually(lambda: rig.lease_events(lease, "web", reason="ContainerExited"))

    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    agent.write_kernel_log(line(pod["metadata"]["uid"], container, task="private-name"))
    eventually(lambda: any(CERTAIN in each["note"] for each in rig.lease_events(lease, "web")))
    document = json.loads(product.command("lease", str(lease.dseq), "--json").stdout)
    assert [row["oom"] for row in (*document["pods"], *document["history"])] == ["yes", "yes"]
    assert "private-name" not in json.dumps(rig.api.list("leases", "akash-ext")) + agent.output()
