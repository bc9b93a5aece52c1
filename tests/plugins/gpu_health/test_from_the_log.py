"""From a log's lines to findings: saved, and as the agent reads them on a live node."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, Config, GpuCard, GpuEvent, Host, Node
from akash_ext.agent.log_sources import Batch
from akash_ext.agent.observations import Observations
from akash_ext.agent.probes import ProbeResult
from akash_ext.config import AgentConfig
from akash_ext.offline.limits import PASTE_BYTES
from akash_ext.sources.gpus.nvidia_smi import read_nvidia_smi
from akash_ext.sources.gpus.saved_log import looks_like_kernel_log, read_kernel_report
from tests.agent.machine import xid
from tests.plugins.gpu_health.scene import CARDS, A, B, Scene
from tests.sources.files.inputs import QUIET_LINE

PORT, SWITCH = "0000:a0:01", "0000:0e:00"
FATAL = f"[ 900.10] pcieport {PORT}.1: AER: Uncorrectable (Fatal) error message received from {A}.0"
NON_FATAL = FATAL.replace("(Fatal", "(Non-Fatal")
NO_RECOVERY = f"[ 900.20] nvidia {A}.0: AER: can't recover (no error_detected callback)"
MORE = "\n          NVRM: "
INSTALLED = f"[ 4.0] NVRM: The NVIDIA GPU {A}.0 (PCI ID: 10de:2b85){MORE}installed in this system "
GAVE_UP = f"[ 4.1] nvidia {A}.0: probe with driver nvidia failed with error -1"
NO_SPACE = f"[ 1.0] pci {A}.0: BAR 1: no space for [mem size 0x2000000000 64bit pref]"
MANAGER = "Mar 03 08:15:02 gpu-7 nv-fabricmanager[911]: "
OWN_LOG = "[Mar 03 2026 08:15:02] [ERROR] [tid 911] "
SWITCH_ERROR = f"detected NVSwitch fatal error 24007 on fid 0 on NVSwitch pci bus id 0000{SWITCH}.0"
UNIT_FAILED = "Mar 03 08:15:03 gpu-7 systemd[1]: Failed to start NVIDIA fabric manager service."
FAULT, NOTICE = "gpu-fault", "gpu-notice"

# Each is a warning: its lines, the finding's code and device, and words that it must hold.
TOLD = {
    "fatal link": ([FATAL, NO_RECOVERY], FAULT, A, "fatal error on its PCIe link"),
    "link, by grep": ([NO_RECOVERY], FAULT, A, "could not recover"),
    "link, not fatal": ([NON_FATAL, NO_RECOVERY], NOTICE, A, "not fatal"),
    "fault after link": ([FATAL, "[ 903.0] " + xid(31, A)], NOTICE, A, "after a fatal PCIe error"),
    "BAR, by the driver": (
        [
            NO_SPACE,
            f"[ 4.0] NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:{MORE}"
            f"BAR1 is 0M @ 0x0 (PCI:{A}.0)",
            GAVE_UP,
        ],
        FAULT, A, "Above 4G",
    ),
    "BAR, by the kernel": ([NO_SPACE], NOTICE, A, f"lspci -vs {A}"),
    "old driver": ([f"{INSTALLED}is not supported by the", GAVE_UP], FAULT, A, "newer driver"),
    "closed modules": ([f"{INSTALLED}requires use of the NVIDIA open kernel"], FAULT, A, "-open"),
    "nouveau": ([f"NVRM: GPU {A}.0 is already bound to nouveau."], FAULT, A, "blacklist"),
    "no reason": ([GAVE_UP], FAULT, A, "dmesg | grep NVRM"),
    "mismatch": (
        [
            f"[ 70.0] NVRM: API mismatch: the client 'python3' (pid 5){MORE}has the version "
            f"575.57.08, but this kernel module has{MORE}the version 570.144.  Please make sure"
        ],
        NOTICE, None, "575.57.08 against 570.144",
    ),
    "mismatch, by grep": (["NVRM: API mismatch: the client has"], NOTICE, None, "version mismatch"),
    "named cause": ([xid(45, A, "Ch 01 caused by previous Xid 145")], NOTICE, A, "Xid 145"),
    "named loss": ([xid(45, A, "Ch 01 caused by previous Xid 79")], FAULT, A, "off the bus"),
    "manager's version": (
        [
            f"{MANAGER}fabric manager NVIDIA GPU driver interface version 550.54.15 don't match "
            "with driver version 550.90.07. Please update",
            UNIT_FAILED,
        ],
        NOTICE, None, "Install nvidia-fabricmanager 550.90.07",
    ),
    "no switch": (
        ["request to query NVSwitch device information failed: [NV_WARN_NOTHING_TO_DO]"],
        NOTICE, None, "disable nvidia-fabricmanager",
    ),
    "topology": (
        [f"{OWN_LOG}detected number of NVSwitches don't match with any supported system topology"],
        NOTICE, None, "too few",
    ),
    "manager failed": ([UNIT_FAILED], NOTICE, None, "journalctl -u nvidia-fabricmanager"),
    "manager's error": ([f"{OWN_LOG}something new"], NOTICE, None, "reports a failure"),
    "switch": ([OWN_LOG + SWITCH_ERROR], FAULT, SWITCH, f"NVSwitch {SWITCH}"),
}  # fmt: skip


def text_of(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def judged(report):
    scene = Scene(nodes=0)
    scene.put(Node(name=None, agent=report))
    return scene.findings()


def saved(*lines):
    assert looks_like_kernel_log(text_of(lines))
    return judged(read_kernel_report([text_of(lines)]))


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "boot_id").write_text("boot-1")
    paths = {"boot_id_file": str(tmp_path / "boot_id"), "kubelet_checkpoint": str(tmp_path / "no")}
    return Observations(AgentConfig(**paths))


def live(agent, *lines):
    agent.note_lines(Batch(text=text_of(lines)))
    scene = Scene()
    events = agent.snapshot()[0].events
    scene.report(events=tuple(replace(e, first_at=scene.now, last_at=scene.now) for e in events))
    return scene


@pytest.mark.parametrize("case", TOLD)
def test_the_agent_and_a_saved_log_tell_the_same_and_cordon_nothing(agent, case):
    lines, code, pci, words = TOLD[case]
    scene = live(agent, *lines)
    for (finding,) in (saved(*lines), scene.findings()):
        assert (finding.code, finding.severity, finding.details["pci"]) == (code, "warning", pci)
        assert words in f"{finding.message} {finding.advice}"
    assert scene.actions == []


@pytest.mark.parametrize("case", TOLD)
def test_a_hung_probe_confirms_only_the_kernels_word_against_a_card(agent, case):
    scene = live(agent, *TOLD[case][0])
    scene.probe("hung")
    assert scene.cordoned == (case in ("fatal link", "link, by grep", "named loss"))


@pytest.mark.parametrize(("seconds", "follows"), [(2, True), (200, False)])
def test_a_loss_is_put_down_to_the_link_only_if_it_comes_soon_after(seconds, follows):
    minute, second = divmod(seconds, 60)
    fatal = FATAL.partition("] ")[2]
    for lines in (
        (FATAL, f"[ {900 + seconds}.0] {xid(79, A)}"),
        (
            f"Mar  3 08:00:00 gpu-7 kernel: {fatal}",
            f"Mar  3 08:{minute:02}:{second:02} gpu-7 kernel: {xid(79, A)}",
        ),
    ):
        by_device = {finding.details["pci"]: finding for finding in saved(*lines)}
        assert by_device.keys() == ({A} if follows else {A, PORT})
        assert ("riser" in by_device[A].advice, by_device[A].severity) == (follows, "critical")


def test_a_device_that_may_be_no_gpu_is_told_only_of_a_saved_log(agent):
    lines = FATAL, NO_SPACE.replace(A, "0000:17:00")
    assert [finding.advice[:6] for finding in saved(*lines)] == ["`lspci"] * 2
    assert live(agent, *lines).findings() == []


def test_a_named_cause_adds_nothing_to_its_own_line():
    lines = xid(149, A, "NETIR Nonfatal XC0"), xid(45, A, "Ch 01 caused by previous Xid 149")
    assert [finding.severity for finding in saved(*lines)] == ["info"]


@pytest.mark.parametrize(
    "lines",
    [
        (NO_SPACE, f"[ 1.1] pci {A}.0: BAR 1: assigned [mem 0x20000000-0x3fffffff 64bit pref]"),
        (NO_SPACE, f"[ 1.1] pci {A}.0: BAR 1 [mem 0x20000000-0x3fffffff 64bit pref]: assigned"),
        (UNIT_FAILED, f"{MANAGER}Successfully configured all the available NVSwitches to route"),
        (OWN_LOG.replace("ERROR", "INFO") + "Fabric Manager version 550.90.07 is running",),
    ],
)
def test_what_worked_at_a_second_try_is_no_finding(agent, lines):
    assert saved(*lines) == live(agent, *lines).findings() == []


def test_a_card_that_a_later_driver_has_taken_is_no_longer_refused(agent):
    agent.note_lines(Batch(text=text_of([GAVE_UP])))
    for cards, kinds in ((CARDS[1:], ["bind-failed"]), (CARDS, [])):
        agent.note_probe(ProbeResult("ok", cards), datetime.now(UTC), "boot-1")
        assert [event.kind for event in agent.snapshot()[0].events] == kinds


def test_a_start_error_lasts_until_the_next_probe(agent):
    error = GpuEvent(kind="probe-error", code=18)
    agent.note_probe(ProbeResult("ok", CARDS), datetime.now(UTC), "boot-1")
    agent.note_probe(ProbeResult("off", start_errors=(error,)), datetime.now(UTC), "boot-1")
    agent.restore(agent.snapshot()[0], None)
    assert "version mismatch" in live(agent).the(NOTICE).message
    agent.note_probe(ProbeResult("ok", CARDS), datetime.now(UTC), "boot-1")
    assert live(agent).findings() == []


def test_all_is_found_late_in_a_long_log():
    filler = text_of(["Mar 03 08:15:02 gpu-7 cron[4]: nothing"] * 30_000)
    for lines in (
        [MANAGER + SWITCH_ERROR],
        [FATAL, f"pcieport {PORT}.1: PCIe Bus Error: severity=Uncorrectable (Fatal)", NO_RECOVERY],
        [GAVE_UP, "NVRM: The NVIDIA probe routine failed for 1 device(s)."],
    ):
        alone = read_kernel_report([text_of(lines)])
        assert alone.events and read_kernel_report([filler, filler, text_of(lines)]) == alone


UID = "0f5e1d2c-aaaa-bbbb-cccc-0123456789ab"
OOM = "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=x,mems_allowed=0,"
POD = f"/kubepods/burstable/pod{UID}"
KILLED = "ut of memory: Killed process 77 (SECRET) total-vm:9kB"


@pytest.mark.parametrize(
    ("lines", "uid", "scope"),
    [
        (
            [
                f"{OOM}oom_memcg={POD},task_memcg={POD}/{'c' * 64},task=SECRET,pid=77",
                f"Memory cgroup o{KILLED}",
            ],
            UID,
            "limit",
        ),
        ([f"{OOM}global_oom,task_memcg={POD}/{'c' * 64},task=SECRET,pid=77"], UID, "node"),
        ([f"{OOM}global_oom,task_memcg=/system.slice/k3s.service,task=SECRET"], None, "node"),
        ([f"Memory cgroup o{KILLED}"] * 3, None, "limit"),
        ([f"[ 5.0] O{KILLED}"], None, "node"),
    ],
)
def test_a_saved_kill_is_told_once_and_without_the_process_name(agent, lines, uid, scope):
    (finding,) = saved(*lines)
    assert (finding.code, finding.details) == ("process-killed", {"pod_uid": uid, "scope": scope})
    assert "SECRET" not in repr(finding)
    assert live(agent, *lines).findings() == []


NVML_CURES = {
    "Failed to initialize NVML: Insufficient Permissions": "ls -l /dev/nvidia",
    "Failed to initialize NVML: Driver/library version mismatch": "reboot",
    "Failed to initialize NVML: GPU access blocked by the operating system": "nvidia runtime",
    "Failed to initialize NVML: Function Not Found": "stray copy",
    "Failed to initialize NVML: Unknown Error": "daemon-reload",
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.": "dkms",
    "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.": "install",
    "bash: nvidia-smi: command not found": "install",
    "No devices were found": "dmesg",
    "Unable to determine the device handle for GPU0: Unknown Error": "power-cycle",
    f"Unable to determine the device handle for GPU {A}.0: Not Found": "dmesg",
    f"WARNING: infoROM is corrupted at gpu {A}.0": "vendor",
}


@pytest.mark.parametrize("output", NVML_CURES)
def test_each_nvml_error_has_its_own_cure(output):
    (finding,) = judged(read_nvidia_smi(output))
    assert NVML_CURES[output] in finding.advice


def test_a_fabric_that_no_card_has_joined_is_one_finding_and_waits_out_a_boot():
    cards = tuple(GpuCard(pci=pci, fabric="waiting") for pci in (A, B))
    (finding,) = judged(AgentReport(cards=cards))
    assert finding.message == "all 2 GPUs have yet to join the NVLink fabric"
    scene = Scene()
    scene.report(cards=cards)
    scene.advance(330)
    assert scene.findings() == []
    scene.advance(330)
    assert (scene.codes(), scene.cordoned) == ([NOTICE], False)


@pytest.mark.parametrize("case", TOLD)
def test_a_message_in_the_middle_of_a_long_log_means_what_it_does_alone(save, case):
    text = text_of(TOLD[case][0]).decode()
    quiet = QUIET_LINE * (PASTE_BYTES // 2 // len(QUIET_LINE) + 1)
    short, long = (Host(Config()).check(save(each)) for each in (text, quiet + text + quiet))
    assert long.cluster.nodes[""].agent.events == short.cluster.nodes[""].agent.events != ()


@pytest.mark.parametrize("other", ["nvidia-nvlink: Nvlink Core is initialized", "ACPI Error: none"])
def test_an_unrelated_line_does_not_split_a_saved_message(other):
    lines = (
        f"NVRM: The NVIDIA GPU {A}.0",
        other,
        "NVRM: (PCI ID: 10de:2684) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    )
    [finding] = saved(*(f"[ 9.1] {line}" for line in lines))
    assert (finding.code, finding.severity) == (FAULT, "critical")
