import pytest

from akash_ext import Diagnosis, Finding, hookimpl
from akash_ext.reporting.hours import HOUR, LATEST
from akash_ext.stored import SHAPES
from tests.plugins.pod_status.statuses import (
    SECRET,
    container,
    crashed,
    disrupted,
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
from tests.rig.pod_states import NO_HEALTHY_DEVICES

RUNC = f"failed to create containerd task {SECRET}: OCI runtime create failed: "
HOOK = RUNC + "error running hook #0: exit status 1, stderr: nvidia-container-cli: "
BROKEN_DRIVER = HOOK + "initialization error: nvml error: driver/library version mismatch"


def not_started(message, **options):
    state = terminated(128, "StartError", message)
    return pod(container(waiting("CrashLoopBackOff"), state), **options)


FAILURES = {
    "oom": (crashed(137, "OOMKilled"), "tenant", "ran out of memory", "resources.memory.size"),
    "137": (crashed(137), "unknown", "killed, probably at the memory limit of 16Gi", "memory.size"),
    "segv": (crashed(139), "tenant", "SIGSEGV", "image"),
    "ill": (crashed(132), "tenant", "SIGILL", "image"),
    "abrt": (crashed(134), "tenant", "SIGABRT", "logs"),
    "term": (crashed(143), "unknown", "SIGTERM", "provider"),
    "bus": (crashed(135), "tenant", "SIGBUS", "class ram"),
    "int": (crashed(130), "unknown", "SIGINT", "logs"),
    "sys": (crashed(159), "unknown", "SIGSYS", "logs"),
    "126": (crashed(126), "tenant", "not executable", "command"),
    "127": (crashed(127), "tenant", "not found", "command"),
    "1": (crashed(1), "tenant", "error of its own", "logs"),
    "0": (crashed(0, "Completed"), "tenant", "without an error", "keeps running"),
    "255 at once": (
        pod(container(terminated(255, started=0))),
        "tenant",
        "CPU architecture",
        "linux/amd64",
    ),
    "1 at once": (pod(container(terminated(1, started=0))), "tenant", "CPU arch", "exec format"),
    "1 on a busy node": (
        pod(container(terminated(1, started=-2))),
        "tenant",
        "CPU architecture",
        "exec format",
    ),
    "255 later": (crashed(255), "tenant", "error of its own", "logs"),
    "reboot": (crashed(255, "Unknown"), "provider", "rebooted", "Nothing in your SDL"),
    "shutdown": (ended("Terminated", "imminent node shutdown."), "provider", "rebooted", "Nothing"),
    "lost": (crashed(137, "ContainerStatusUnknown"), "unknown", "lost track", "provider"),
    "disk": (
        ended("Evicted", 'Container web exceeded its local ephemeral storage limit "10Gi". '),
        "tenant",
        "disk limit of 10Gi",
        "resources.storage",
    ),
    "pod's disk": (
        ended("Evicted", "Pod ephemeral local storage usage exceeds the total limit 10Gi. "),
        "tenant",
        "disk limit of 10Gi",
        "resources.storage",
    ),
    "shm": (
        ended("Evicted", 'Usage of EmptyDir volume "web-shm" exceeds the limit "2Gi". '),
        "tenant",
        "(shm) volume of 2Gi",
        "class ram",
    ),
    "node's disk": (
        ended("Evicted", "The node was low on resource: ephemeral-storage. Container web was"),
        "provider",
        "node ran low on disk space",
        "Nothing",
    ),
    "node's memory": (
        ended("Evicted", "The node was low on resource: memory. "),
        "provider",
        "node ran low on memory",
        "Nothing",
    ),
    "strange eviction": (ended("Evicted", SECRET), "unknown", "evicted", "provider"),
    "preempted": (ended("Preempting", f"to admit {SECRET}"), "provider", "make room", "Nothing"),
    "drained": (disrupted("EvictionByEvictionAPI", terminated(143)), "provider", "drain", "Noth"),
    "node gone": (disrupted("DeletionByTaintManager", running()), "provider", "answering", "Noth"),
    "driver": (not_started(BROKEN_DRIVER), "provider", "driver is broken", "Nothing"),
    "cuda": (
        not_started(HOOK + "requirement error: unsatisfied condition: cuda>=12.8, please update"),
        "tenant",
        "newer CUDA",
        "older CUDA",
    ),
    "no command": (
        not_started(RUNC + 'exec: "serve": executable file not found in $PATH'),
        "tenant",
        "not found",
        "command",
    ),
    "no execute bit": (
        not_started(RUNC + 'exec: "/run.sh": permission denied'),
        "tenant",
        "not executable",
        "command",
    ),
    "other cpu": (not_started(RUNC + "exec /app: exec format error"), "tenant", "CPU", "amd64"),
    "tiny": (not_started(RUNC + "init was OOM-killed"), "tenant", "too low", "memory.size"),
    "command named like a fault": (
        not_started(RUNC + 'exec: "nvml error": executable file not found in $PATH'),
        "tenant",
        "not found",
        "command",
    ),
    "mount named like a fault": (
        not_started(RUNC + 'error mounting "/x" to rootfs at "/nvml error": not a directory'),
        "unknown",
        "could not start",
        "mounts",
    ),
    "fault printed by the tenant": (crashed(1, message=BROKEN_DRIVER), "tenant", "own", "logs"),
    "start error without words": (not_started(None), "unknown", "could not start", "mounts"),
    "pull": (pod(container(waiting("ErrImagePull"))), "tenant", "be pulled", "credentials"),
    "pull again": (pod(container(waiting("ImagePullBackOff"))), "tenant", "be pulled", "image"),
    "image name": (pod(container(waiting("InvalidImageName"))), "tenant", "not valid", "image"),
    "unschedulable": (
        unschedulable(f"1 node(s) had untolerated taint {{{SECRET}}}, 3 Insufficient cpu."),
        "provider",
        "too little free CPU; a node is closed",
        "elsewhere",
    ),
    "rejected": (rejected(gpus=1, message=SECRET), "provider", "working GPU", "Nothing"),
    "no room": (
        rejected("OutOfcpu"),
        "provider",
        "rejected the pod because it had no room",
        "Noth",
    ),
    "rejected after it had run": (
        ended("NodeAffinity", "Pod was rejected: Predicate NodeAffinity failed"),
        "provider",
        "rebooted or its kubelet restarted, and then rejected the pod",
        "Nothing",
    ),
    "lost label": (rejected("NodeAffinity"), "provider", "the node had lost a label", "Nothing"),
    "no healthy GPU": (
        rejected(gpus=1, message=NO_HEALTHY_DEVICES),
        "provider",
        "its device plugin offered no GPU",
        "Nothing",
    ),
    "rejected for a new reason": (
        rejected("TopologyAffinityError", f"Pod was rejected: {SECRET}"),
        "provider",
        "rejected the pod.",
        "Nothing",
    ),
    "pressed": (
        rejected("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. "),
        "provider",
        "rejected",
        "Nothing",
    ),
    "init": (
        pod(
            container(waiting("PodInitializing")),
            initContainerStatuses=[
                container(waiting("CrashLoopBackOff"), terminated(127), name="fetch")
            ],
            phase="Pending",
        ),
        "tenant",
        "The init container fetch failed. The command was not found",
        "command",
    ),
}


@pytest.mark.parametrize(("failed", "side", "cause", "step"), FAILURES.values(), ids=FAILURES)
def test_each_failure_gets_a_cause_a_side_and_a_step(failed, side, cause, step):
    replay = start()
    replay.put(failed)

    [finding] = replay.findings()
    said = finding.for_tenant
    assert (said.side, cause in said.cause, step in said.next_step) == (side, True, True), said
    [note] = notes(replay)
    assert note.startswith(f"{said.cause} Next step: {said.next_step} Side: {side}.")
    assert "1970" not in note
    assert SECRET not in repr([finding, note])


@pytest.mark.parametrize(
    "healthy",
    [
        pod(container(running())),
        pod(container(waiting("ContainerCreating")), phase="Pending"),
        pod(container(terminated(143)), deleting=True, phase="Failed"),
        pod(container(running()), initContainerStatuses=[container(terminated(0, "Completed"))]),
        pod(container(running()), reason="NodeLost"),
        disrupted("EvictionByEvictionAPI", running()),
    ],
)
def test_what_is_no_failure_is_not_reported(healthy):
    replay = start()
    replay.put(healthy)
    replay.advance(7200)

    assert (replay.changes, replay.actions, replay.lease().history) == ([], [], ())
    assert not any(replay._store.read(prefix) for prefix in SHAPES.keys() - {HOUR, LATEST})


class FaultOnLabel:
    """A stand-in for gpu-health."""

    said = Diagnosis(cause="A GPU fell off the bus.", side="provider", next_step="Wait.")

    @hookimpl
    def gpu_health(self, node):
        if "fault" in node.labels:
            yield Finding(
                code="dead-card",
                details={"gpus_unsellable": True},
                severity="critical",
                message="",
                node=node.name,
                for_tenant=self.said,
            )


@pytest.fixture
def replay():
    return start({"gpu": FaultOnLabel()})


def fault(replay, is_open=True):
    replay.change_node("node1", labels={"fault": ""} if is_open else {})


def stored(replay):
    return replay.lease().history[-1].diagnosis


@pytest.mark.parametrize("code", [1, 127, 134, 137, 139])
def test_an_open_gpu_fault_is_blamed_and_the_image_is_not(replay, code):
    fault(replay)
    replay.put(crashed(code, gpus=1))

    [note] = notes(replay)
    assert "A GPU fell off the bus." in note
    assert "image" not in note
    assert stored(replay).side == "provider"


def test_a_fault_that_opens_just_after_an_exit_corrects_its_diagnosis_for_good(replay):
    replay.put(crashed(139, gpus=1))
    replay.advance(30)
    assert stored(replay).side == "tenant"

    fault(replay)
    [correction] = notes(replay, "ServiceSummary")
    assert "A GPU fell off the bus." in correction

    fault(replay, is_open=False)
    replay.restart()
    replay.advance(7200)
    assert stored(replay).side == "provider"
    assert "Side: provider" in notes(replay)[-1]
    assert len(notes(replay, "ContainerExited")) == 1


def test_a_fault_long_after_an_exit_or_on_another_node_changes_nothing(replay):
    replay.put(crashed(139, gpus=1))
    replay.advance(1200)
    fault(replay)
    replay.exit(pod(container(running()), name="db-0", gpus=1, node="node2"), 139)

    assert [exit.diagnosis.side for exit in replay.lease().history] == ["tenant", "tenant"]
    assert "GPU" not in str(notes(replay))


@pytest.mark.parametrize(
    "failed", [crashed(139), crashed(137, "OOMKilled", gpus=1), FAILURES["disk"][0]]
)
def test_a_fault_is_not_blamed_for_what_it_cannot_cause(replay, failed):
    fault(replay)
    replay.put(failed)

    assert stored(replay).side == "tenant"
    assert "GPU" not in stored(replay).cause


def test_the_tenant_gets_the_closer_account_of_an_unschedulable_pod(replay):
    replay.put(unschedulable(gpus=9))
    replay.advance(15)

    assert "node1 has 8 of the 9 GPUs" in notes(replay)[-1]
