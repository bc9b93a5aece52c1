import json
import tracemalloc
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from akash_ext import AgentReport, GpuCard, GpuEvent
from akash_ext.sources.gpus.event_fold import MAX_EVENTS
from akash_ext.sources.gpus.saved_log import looks_like_kernel_log, read_kernel_report
from akash_ext.sources.provider.log_formats import has_known_format
from tests.agent.machine import A, B, C, uuid, xid

settings_for_busy_machines = settings(deadline=None, database=None, derandomize=True)

PREFIXES = [
    "",
    "kernel: ",
    "[  412.000917] ",
    "[  412.000917] [ T3310] ",
    "[  412.000917][    C7] ",
    "    [  412.000917] ",
    "<4>[  412.000917] ",
    "[Tue Mar  3 08:15:02 2026] ",
    "[  +0.000031] ",
    "[Mar 3 08:15] ",
    "2026-03-03T08:15:02,120000+01:00 ",
    "kern  :err   : [  412.000917] ",
    "kern  :notice: 2026-03-03T08:15:02,120000+00:00 ",
    "Mar 03 08:15:02 gpu-7 kernel: ",
    "mär 03 08:15:02 gpu-7 kernel: ",
    "Mar 03 08:15:02.120000 gpu-7 kernel: ",
    "Mar  3 08:15:02 kernel: [  412.000917] ",
    "Mar  3 08:15:02 gpu-7 kern.warn kernel: [  412.000917] ",
    "/var/log/kern.log.1:Mar  3 08:15:02 gpu-7 kernel: [  412.000917] ",
    "2026-03-03T08:15:02+0000 gpu-7 kernel: ",
    "2026-03-03T08:15:02.120000-05:00 gpu-7.example.com kernel: [  412.000917] ",
    "Tue 2026-03-03 08:15:02 CET gpu-7 kernel: ",
    "[  412.000917] gpu-7 kernel: ",
    "192.0.2.7: kern: warning: [2026-03-03T08:15:02.120000001Z]: ",
    "192.0.2.7: kern:     err: [2026-03-03T08:15:02.120000001Z]: ",
    "4,9120,412000917,-;",
    "3,9120,412000917,c,caller=T3310;",
]
NOT_THE_KERNEL = [
    "12,9120,412000917,-;",
    "4,9120,412000917,+;",
    "<12>[  412.000917] ",
    "user  :warn  : [  412.000917] ",
    "192.0.2.7: user: warning: [2026-03-03T08:15:02.120000001Z]: ",
    "Mar  3 08:15:02 gpu-7 trainer[81]: ",
    "Mar  3 08:15:02 gpu-7 trainer[81]: kernel: ",
    "Mar  3 08:15:02 trainer: kernel: ",
    "[  412.000917] trainer[81]: segfault at 0 ip 0 in ",
    '4,9120,412000917,-;audit: type=1400 name="/tmp/x\\x0a',
    "4,9120,412000917,-;oom-kill:task_memcg=/x\\x0a4,9121,412000918,-;",
    "Mar  3 08:15:02 gpu-7 kernel: segfault in x#012",
    "[  412.000917] trainer[81]: segfault in x\n               ",
    "[  412.000917] trainer[81]: segfault in x\n               [  412.000918] ",
    "4,9120,412000917,-;usb 1-1: new device\n ",
]
REGISTERS = "XC0 i0 Link 03 (0x02140000 0x00000000)"
AMD = f"amdgpu {A}.0: "
MESSAGES = {
    "NVRM: Xid (0000:3B:00): 14, Channel 00000002": {"code": 14},
    xid(79, rest="GPU has fallen off the bus."): {"code": 79},
    xid(43, rest="pid=812, Ch 00000010"): {"code": 43},
    xid(79, rest="pid='<unknown>', name=<unknown>, GPU has fallen off the bus."): {"code": 79},
    xid(94, f"{A} GPU-I:03", "Contained: CE User Channel (0x9). RST: No, D-RST: No"): {"code": 94},
    xid(95, f"{A} GPU-I:03 GPU-CI:01", "Uncontained: FBHUB. RST: Yes, D-RST: No"): {"code": 95},
    f"nvidia {A}.0: AER: can't recover (no error_detected callback)": {"kind": "link-failed"},
    f"{AMD}PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer": {
        "kind": "link-failed",
        "fatal": False,
    },
    f"nvidia: probe of {A}.0 failed with error -1": {"kind": "bind-failed"},
    f"nvidia {A}.0: probe with driver nvidia failed with error -1": {"kind": "bind-failed"},
    f"pci {A}.0: BAR 1 [mem size 0x800000000 64bit pref]: can't assign; no space": {
        "kind": "bar-unassigned",
        "code": 1,
    },
    xid(149, rest=f"NETIR_LINK_EVT  Fatal   {REGISTERS}"): {"code": 149, "fatal": True},
    xid(145, rest=f"pid=8, name=a, RLW_REMAP Nonfatal {REGISTERS}"): {"code": 145, "fatal": False},
    xid(74, rest="NVLink: Fatal error detected on link 2"): {"code": 74},
    xid(154, rest="GPU recovery action changed from 0x2 (Node Reboot Required) to 0x0 (None)"): {
        "code": 154,
        "recovery_action": 0,
    },
    f"nvidia-nvswitch2: SXid (PCI:{A}.0): 24007, Fatal, Link 9 sourcetrack timeout": {
        "kind": "sxid",
        "code": 24007,
        "fatal": True,
    },
    f"nvidia-nvswitch2: SXid (PCI:{A}.0): 12028, Non-fatal, Link 9 egress error": {
        "kind": "sxid",
        "code": 12028,
        "fatal": False,
    },
    f"NVRM: GPU {A}.0: GPU has fallen off the bus.": {"kind": "off-bus"},
    f"NVRM: GPU at {A}.0 has fallen off the bus.": {"kind": "off-bus"},
    f"NVRM: GPU {A}.0: RmInitAdapter failed! (0x25:0x40:1470)": {"kind": "init-failed"},
    f"NVRM: GPU {A}.0: RmInitAdapter failed! (0x62:0x51:1941)": {"kind": "init-failed", "code": 81},
    "NVRM: RmInitAdapter failed! (0x25:0x40:1470)": {"kind": "init-failed", "pci": None},
    f"{AMD}amdgpu: device lost from bus!": {"kind": "off-bus"},
    f"{AMD}ring comp_1.2.0 timeout, signaled seq=4, emitted seq=6": {"kind": "hang"},
    f"{AMD}Ring comp_1.2.0 reset succeeded": {"kind": "reset-succeeded"},
    f"{AMD}amdgpu: GPU reset(3) succeeded!": {"kind": "reset-succeeded"},
    f"{AMD}[drm] device wedged, but recovered through reset": {"kind": "reset-succeeded"},
    f"{AMD}amdgpu: GPU reset(3) failed": {"kind": "reset-failed"},
    f"{AMD}amdgpu: GPU Recovery Failed: -110": {"kind": "reset-failed"},
    f"{AMD}amdgpu: 2 uncorrectable hardware errors detected in umc block": {"kind": "memory-fault"},
}
HARMLESS = [
    f"nvidia {A}.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
    f"nvme {A}.0: AER: can't recover (no error_detected callback)",
    f"pci {A}.0: BAR 8: no space for [mem size 0x1000000000 64bit pref]",
    f"pci {A}.0: VF BAR 1 [mem size 0x1000000000 64bit pref]: failed to assign",
    f"pci {A}.0: BAR 3: failed to assign [mem size 0x00100000 64bit pref]",
    f"NVRM: GPU {A}.0 is already bound to vfio-pci.",
    "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.1",
    f"NVRM: Rate limiting GSP RPC error prints for GPU at PCI:{A} (printing 1 of every 30)",
    "NVRM: GPU Board Serial Number:",
    f"NVRM: GPU {A}.0: rm_init_adapter failed, device minor number 1",
    f"NVRM: The NVIDIA GPU {A}.0 (PCI ID: 10de:0fc6)\nNVRM: installed in this system is too old",
    "NVRM: fallen off the bus and is not responding to commands.",
    f"{AMD}Ring comp_1.2.0 reset failed",
    f"{AMD}amdgpu: 0 uncorrectable hardware errors detected in umc block",
    f"{AMD} Process device lost from bus! pid 5",
]
LOST_AT_LOAD = (
    f"NVRM: The NVIDIA GPU {A}.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)


def read(*lines):
    return read_kernel_report(["".join(f"{line}\n" for line in lines).encode()]).events


def undated(events):
    return [msgspec.structs.replace(event, first_at=None, last_at=None) for event in events]


def journal(message, **fields):
    text = message if isinstance(message, str) else list(message)
    entry = {"MESSAGE": text, "_TRANSPORT": "kernel", "SYSLOG_FACILITY": "0"}
    return json.dumps(entry | fields, separators=(",", ":"))


@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_message_is_read_after_every_prefix(prefix):
    for message, fields in MESSAGES.items():
        assert undated(read(prefix + message)) == [GpuEvent(**{"kind": "xid", "pci": A} | fields)]
        assert looks_like_kernel_log((prefix + message).encode())
    for message in HARMLESS:
        assert read(prefix + message) == ()


@pytest.mark.parametrize("prefix", NOT_THE_KERNEL)
def test_an_imitation_is_no_event(prefix):
    assert read(*(prefix + message for message in MESSAGES)) == ()


def test_journal_entries_count_only_if_the_kernel_wrote_them():
    when = datetime(2026, 3, 3, 8, 15, 2, tzinfo=UTC)
    stamp = {"__REALTIME_TIMESTAMP": str(int(when.timestamp() * 1e6))}
    events = read(
        journal(xid(48), **stamp),
        journal(xid(31, rest="pid=1, name=").encode() + b"\xff\x01, fault"),
        journal(xid(79), _TRANSPORT="stdout"),
        journal(xid(79), SYSLOG_FACILITY="1"),
        journal(f"segfault in x\n{xid(79)}"),
        journal(xid(79))[:-9],
    )
    assert [(event.code, event.first_at) for event in events] == [(48, when), (31, None)]


@pytest.mark.parametrize(
    "text",
    [
        "[    9.100000] " + "\n               ".join(LOST_AT_LOAD),
        "\n".join(f"Mar  3 08:15:02 gpu-7 kernel: {line}" for line in LOST_AT_LOAD),
        "Mar  3 08:15:02 gpu-7 kernel: " + "#012".join(LOST_AT_LOAD),
        "4,7,9100000,-;" + "\\x0a".join(LOST_AT_LOAD),
        "\n".join(LOST_AT_LOAD),
        journal("\n".join(LOST_AT_LOAD)),
    ],
)
def test_the_three_line_loss_is_one_event_even_across_blocks(text):
    blocks = f"{text}\n".encode().splitlines(keepends=True)
    assert read_kernel_report(blocks).events == read(text) == (GpuEvent(kind="off-bus", pci=A),)


@pytest.mark.parametrize("kind", ["x86_64 Kernel Module", "Open Kernel Module for x86_64"])
def test_the_driver_names_itself_and_a_failing_card(kind):
    lines = (
        f"loading NVIDIA UNIX {kind}  565.57.01  Thu Oct 10 2024",
        f"GPU at PCI:{A}: {uuid(1)}",
        "GPU Board Serial Number: 1320000000042",
        "GPU Board Serial Number: 1320000000043",
        f"GPU at PCI:{B}: {uuid(2)}",
        "GPU Board Serial Number: 0",
        f"GPU {C}.0: GPU serial number is 1320000000044.",
    )
    cards = (
        GpuCard(pci=A, uuid=uuid(1), serial="1320000000042"),
        GpuCard(pci=B, uuid=uuid(2)),
        GpuCard(pci=C, serial="1320000000044"),
    )
    report = read_kernel_report(f"NVRM: {line}\n".encode() for line in lines)
    assert report == AgentReport(driver="565.57.01", cards=cards)


def test_lines_fold_by_device_and_code_in_the_order_of_their_latest():
    change = "GPU recovery action changed from 0x0 (None) to 0x{} (Some Action)"
    events = read(
        "2026-03-03T08:00:00+01:00 gpu-7 kernel: " + xid(154, rest=change.format(4)),
        xid(149, rest=f"NETIR Fatal {REGISTERS}"),
        xid(149, rest=f"NETIR Nonfatal {REGISTERS}"),
        "[Tue Mar  3 08:15:02 2026] " + xid(149, "0001:3b:00"),
        "2026-03-03T09:00:00+01:00 gpu-7 kernel: " + xid(154, rest=change.format(1)),
    )
    first, last = (datetime(2026, 3, 3, hour, tzinfo=UTC) for hour in (7, 8))
    assert events == (
        GpuEvent(kind="xid", pci=A, code=149, fatal=True, count=2),
        GpuEvent(kind="xid", pci="0001:3b:00", code=149),
        GpuEvent(
            kind="xid", pci=A, code=154, recovery_action=1, count=2, first_at=first, last_at=last
        ),
    )


def test_no_flood_pushes_out_a_serious_event():
    flood = [xid(1000 + n) for n in range(999)] + [xid(13, f"{n:04x}:01:00") for n in range(999)]
    flood += [f"nvidia-nvswitch0: SXid (PCI:{A}.0): {n}, Fatal, Link 1" for n in range(999)]
    events = read(xid(79), xid(48), *flood, xid(95), *flood)
    assert {event.code for event in events if event.kind == "xid"} >= {48, 79, 95}
    assert len(events) == MAX_EVENTS


def test_a_flood_of_every_code_leaves_each_code_its_latest_card():
    flood = [xid(code, f"{card:04x}:01:00") for card in range(16) for code in range(1, 200)]
    events = read(xid(201), *flood)
    assert {event.code for event in events} == {*range(1, 200), 201}
    assert len(events) == MAX_EVENTS


def test_memory_does_not_grow_with_the_log():
    def peak(blocks):
        lines = (xid(13, f"{n:04x}:01:{line:02x}") for n in range(blocks) for line in range(50))
        tracemalloc.start()
        read_kernel_report(f"{line}\n".encode() for line in lines)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(800) < 1.5 * peak(80)


WORDS = ["Fatal", "Nonfatal", "\n", ", ", " ", "to 0x2 (R)", "NVRM: ", "Xid (", "): 79,", "\x01"]
process_names = st.one_of(
    st.binary(max_size=15),
    st.lists(st.sampled_from(WORDS)).map(lambda words: "".join(words).encode()[:15]),
)


def spellings(message):
    """One message, as /dev/kmsg, the journal and dmesg each write it."""

    def escaped(keep):
        return "".join(chr(b) if 32 <= b < 127 or b in keep else f"\\x{b:02x}" for b in message)

    return "4,1,5,-;" + escaped(b""), journal(message), "[    5.000000] " + escaped(b"\n")


@settings_for_busy_machines
@given(process_names, st.sampled_from([13, 145, 154]))
def test_a_process_name_changes_nothing(name, code):
    tail = {
        13: "Graphics Exception",
        145: f"RLW Nonfatal {REGISTERS}",
        154: "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
    }[code]
    innocent = read(xid(code, rest=tail))
    message = xid(code, rest="pid=5, name=").encode() + name + b", " + tail.encode()
    raw, entry, text = spellings(message)
    assert read(raw) == read(entry) == innocent
    # In text, a line break in the name cuts the payload off: it is then unknown, never worse.
    cut_off = (GpuEvent(kind="xid", pci=A, code=code),)
    assert read(text.replace("\n", "\n" + " " * 15)) in (innocent, cut_off)


@settings_for_busy_machines
@given(st.sampled_from([*MESSAGES, *LOST_AT_LOAD]), st.sampled_from(["", "\n", "1.0\n"]))
def test_the_version_that_a_program_claims_can_only_be_a_mismatch(imitation, lead):
    message = f"NVRM: API mismatch: the client has the version {lead}{imitation[:60]}, but\n"
    raw, entry, text = spellings(f"{message}NVRM: this kernel module has".encode())
    for spelt in (raw, entry, text.replace("\n", "\n" + " " * 15)):
        assert read(spelt) == (GpuEvent(kind="version-mismatch"),)


@settings_for_busy_machines
@given(process_names)
def test_a_message_that_begins_with_a_process_name_is_no_event(name):
    assert read(*spellings(name + b"[81]: segfault at 0 in " + xid(79).encode())) == ()


lines = st.builds(str.__add__, st.sampled_from(PREFIXES), st.sampled_from([*MESSAGES, *HARMLESS]))


@settings_for_busy_machines
@given(st.lists(st.lists(lines, max_size=5), max_size=5))
def test_where_blocks_end_makes_no_difference(groups):
    blocks = ["".join(f"{line}\n" for line in group).encode() for group in groups]
    assert (
        read_kernel_report(blocks).events
        == read_kernel_report([b"".join(blocks).removesuffix(b"\n")]).events
    )


@settings_for_busy_machines
@given(st.one_of(lines, lines.map(journal)), st.integers(0, 200), st.binary(max_size=20))
def test_a_damaged_line_does_not_hide_the_next(line, cut, noise):
    damaged = line.encode()[:cut] + noise + line.encode()[cut + len(noise) :]
    looks_like_kernel_log(damaged)
    assert read_kernel_report([damaged + b"\n" + xid(48).encode()]).events[-1].code == 48


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[    0.000000] Linux version 6.8.0\n[    0.100000] Command line: ro\n", True),
        ("root@gpu-7:~# dmesg | tail -1\n[  412.000917] usb 1-1: new device\n", True),
        ("Mar  3 08:15:02 h cron[1]: x\n" * 9 + "Mar  3 08:15:02 h kernel: usb 1-1: x\n", True),
        ("6,1,5,-;pci 0000:00:01.0: enabled\n SUBSYSTEM=pci\n DEVICE=+pci:0000:00:01.0\n", True),
        (journal("usb 1-1: new device"), True),
        (journal("order detected", _TRANSPORT="stdout"), False),
        (f"We saw {xid(79)} again.\nThe kernel: it complained.\n", False),
        (json.dumps({"items": [xid(79)]}, indent=1), False),
        (f"kind: Pod\nmessage: |\n  [  412.000917] {xid(79)}\n", False),
        ("kernel: 6.8\ndriver: 570\ncards: 8\n", False),
        ("I[2026-03-03|08:15:02.120] order detected  module=bidengine-service\n", False),
        ("2026-03-03T08:15:02.120000001Z 8:15AM INF order detected\n", False),
        ("", False),
    ],
)
def test_a_kernel_log_is_told_from_other_files(text, expected):
    assert looks_like_kernel_log(text.encode()) is expected


@pytest.mark.parametrize(
    "time",
    [
        "Mar  3 08:15:02",
        "Mar 03 08:15:02.123456",
        "2026-03-03T08:15:02+0000",
        "2026-03-03T08:15:02.123456+00:00",
        "Tue 2026-03-03 08:15:02 UTC",
        "1772525702.123456",
    ],
)
def test_every_kind_of_log_is_read_behind_each_time_of_syslog_and_the_journal(time):
    lines = (
        "kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.",
        "systemd[1]: Failed to start NVIDIA fabric manager service.",
        "provider-services[7]: 8:15AM INF starting provider service",
    )
    *of_the_node, of_the_provider = (f"{time} gpu-7 {line}\n".encode() for line in lines)
    events = read_kernel_report(of_the_node).events
    assert {event.kind for event in events} == {"xid", "fabric-failed"}
    assert has_known_format(of_the_provider)
