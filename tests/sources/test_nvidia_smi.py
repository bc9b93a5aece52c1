import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from akash_ext import GpuCard, GpuEvent
from akash_ext.sources.gpus.nvidia_smi import looks_like_nvidia_smi, read_nvidia_smi
from tests.agent.machine import A, B, smi_rows, uuid, xid

NO_HANDLE = "Unable to determine the device handle for "
BORDER = "+" + "-" * 77 + "+"


def table(process="python3", second_card=" 30%   41C    P8    20W / 450W"):
    return f"""Tue Mar  3 08:15:02 2026
{BORDER}
| NVIDIA-SMI 580.65.06    Driver Version: 580.65.06    CUDA Version: 13.0     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
|===============================+======================+======================|
|   0  NVIDIA L40S         On   | 00000000:3B:00.0 Off |                  Off |
| 30%   41C    P8    20W / 450W |      1MiB / 24564MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+
|   1  NVIDIA L40S         On   | 00000000:AF:00.0 Off |                  Off |
|{second_card} |      1MiB / 24564MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+

{BORDER}
| Processes:                                                                  |
|=============================================================================|
|    0   N/A  N/A      4410      C   {process}    310MiB |
{BORDER}
"""


def errors(text):
    assert looks_like_nvidia_smi(text.encode())
    return [(event.pci, event.code) for event in read_nvidia_smi(text).events]


def test_a_healthy_table_gives_its_cards():
    report = read_nvidia_smi(table())
    cards = tuple(GpuCard(pci=pci, model="NVIDIA L40S") for pci in (A, B))
    assert (report.cards, report.probe) == (cards, "ok")
    assert report.driver == "580.65.06"
    assert errors(table()) == []


@pytest.mark.parametrize(
    ("text", "pci", "code"),
    [
        (
            f"{NO_HANDLE}GPU 0000:3B:00.0: GPU is lost.  Reboot the system to recover this GPU",
            A,
            15,
        ),
        (f"$ nvidia-smi\r\n{NO_HANDLE}GPU0000:3B:00.0: Unknown Error\r\n", A, 999),
        (f"{NO_HANDLE}GPU2: 0000:3B:00.0: Unknown Error", A, 999),
        (f"{NO_HANDLE}gpu 0000:3B:00.0: Unknown Error", A, 999),
        ("No devices were found", None, 6),
        ("Failed to initialize NVML: Driver/library version mismatch", None, 18),
        ("Failed to initialize NVML: Unknown Error", None, 999),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", None, 9),
        (f"00000000:3B:00.0, {uuid(1)}, [GPU requires reset]", A, 16),
    ],
)
def test_each_error_names_its_card_and_code(text, pci, code):
    report = read_nvidia_smi(text)
    assert report.events == (GpuEvent(kind="probe-error", pci=pci, code=code),)
    assert [(card.pci, card.probe_error) for card in report.cards] == ([(pci, code)] if pci else [])
    assert (report.probe, looks_like_nvidia_smi(text.encode())) == ("failed", True)


def test_an_error_beside_a_table_is_about_its_own_card():
    error = f"{NO_HANDLE}GPU2: 0000:D8:00.0: Unknown Error\n"
    assert errors(error + table()) == errors(table() + error) == [("0000:d8:00", 999)]
    assert read_nvidia_smi(error + table()).probe == "ok"
    cards = read_nvidia_smi(table(second_card="ERR!  ERR!  ERR!   N/A / N/A")).cards
    assert [card.readings_failed for card in cards] == [False, True]
    assert errors(table(second_card="[GPU requires reset]")) == [(B, 16)]


def test_uuids_come_from_a_query_and_from_the_long_report():
    report = (
        f"=====NVSMI LOG=====\nGPU 00000000:3B:00.0\n    GPU UUID      : {uuid(1)}\n"
        "    Processes\n        Name : /tmp/x\nNo devices were found\n"
    )
    for text in (smi_rows((A, 1)), report):
        assert (read_nvidia_smi(text).cards, errors(text)) == ((GpuCard(pci=A, uuid=uuid(1)),), [])


def long_report(*cards):
    head = "==============NVSMI LOG==============\n\nDriver Version      : 560.35.03\n\n"
    return head + "\n".join(f"GPU 0000{pci.upper()}.0\n{fields}" for pci, fields in cards)


def section(*lines):
    """A line with `=` is a field, and any other a heading."""
    return "".join(f"        {line.replace('=', '          : ')}\n" for line in lines)


SOUND = section(
    *("ECC Mode", "Current=Enabled", "Pending=Enabled", "ECC Errors", "Volatile"),
    *("DRAM Correctable=7", "DRAM Uncorrectable=0", "Aggregate", "DRAM Uncorrectable=3"),
    *("SRAM Threshold Exceeded=No", "Remapped Rows", "Uncorrectable Error=3", "Pending=No"),
    *("GPU Reset Status", "Reset Required=Requested functionality has been deprecated"),
    *("Fabric", "State=Completed", "Status=Success", "Health", "Summary=Healthy"),
)
TROUBLES = {
    ("Volatile", "SRAM Uncorrectable SEC-DED=2"): {"uncorrected_errors": 2},
    ("Volatile", "Single Bit", "Total=9", "Double Bit", "Total=4"): {"uncorrected_errors": 4},
    ("Aggregate", "Double Bit", "Total=4"): {},
    ("Aggregate", "SRAM Threshold Exceeded=Yes"): {"sram_worn": True},
    ("Remapped Rows", "Pending=Yes"): {"remap_pending": True},
    ("Retired Pages", "Pending Page Blacklist=Yes"): {"remap_pending": True},
    ("Remapping Failure Occurred=Yes",): {"remap_failed": True},
    ("GPU Reset Status", "Reset Required=Yes"): {"recovery_action": 1},
    ("GPU Recovery Action=Reboot",): {"recovery_action": 2},
    ("Fabric", "State=In Progress", "Status=N/A"): {"fabric": "waiting"},
    ("Fabric", "State=Completed", "Status=Insufficient Resources"): {"fabric": "failed"},
    ("Fabric", "State=N/A", "Status=N/A"): {},
    ("Temperature", "GPU Current Temp=Unknown Error"): {"readings_failed": True},
    ("Performance State=GPU requires reset",): {"probe_error": 16},
    ("Product Name=NVIDIA H200", "Serial Number=1650001"): {
        "model": "NVIDIA H200",
        "serial": "1650001",
    },
}


@settings(deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from([*TROUBLES]), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_each_field_counts_for_its_own_card_however_it_was_pasted(troubles, unindented, crlf):
    addresses = [f"0000:{number:02x}:00" for number in range(len(troubles))]
    processes = section("Processes", "Name=x", "Remapping Failure Occurred=Yes")
    bodies = [SOUND + section(*lines) + processes for lines in troubles]
    text = long_report(*zip(addresses, bodies, strict=True))
    text = text.replace("\n        ", "\n") if unindented else text
    report = read_nvidia_smi(text.replace("\n", "\r\n") if crlf else text)
    expected = (GpuCard(pci=a, **TROUBLES[t]) for a, t in zip(addresses, troubles, strict=True))
    assert (report.cards, report.driver) == (tuple(expected), "560.35.03")


@pytest.mark.parametrize(
    ("text", "card"),
    [
        (table().replace("Off |                  Off", "Off |  12", 1), {"uncorrected_errors": 12}),
        ("|   0  Tesla T4   On   | 00000000:3B:00.0 Off |   1 |", {"uncorrected_errors": 1}),
        (
            "gpu_bus_id, remapped_rows.pending, remapped_rows.failure\n00000000:3B:00.0, 0, 1",
            {"remap_failed": True, "remap_pending": False},
        ),
        (
            "$ nvidia-smi --query-gpu=pci.bus_id,ecc.errors.uncorrected.volatile.total "
            "--format=csv,noheader\n00000000:3B:00.0, 5",
            {"uncorrected_errors": 5},
        ),
        (f"WARNING: infoROM is corrupted at gpu {A}.0", {"probe_error": 14}),
        ("index, gpu_recovery_action\n0, Reset\n1, None", {"pci": "", "recovery_action": 1}),
        (
            "$ nvidia-smi -q | grep -A2 Fabric\n" + section("Fabric", "State=In Progress"),
            {"pci": "", "fabric": "waiting"},
        ),
        (
            section("Remapping Failure Occurred=Yes", "Remapping Failure Occurred=No"),
            {"pci": "", "remap_failed": True},
        ),
        (f"GPU 0: NVIDIA A10 (UUID: {uuid(1)})", {"pci": "", "model": "NVIDIA A10"}),
    ],
)
def test_tables_queries_and_what_grep_leaves(text, card):
    first = read_nvidia_smi(text).cards[0]
    assert {name: getattr(first, name) for name in ("pci", *card)} == {"pci": A} | card
    assert looks_like_nvidia_smi(text.encode())


def test_a_list_beside_a_table_adds_no_card():
    listed = f"GPU 0: NVIDIA L40S (UUID: {uuid(1)})\n"
    assert read_nvidia_smi(listed + table()) == read_nvidia_smi(table())


def test_an_error_after_a_long_report_is_read():
    text = long_report((A, SOUND + section("Processes", "Name=x"))) + "\nNo devices were found\n"
    assert errors(text) == [(None, 6)]


IMITATIONS = [
    "\n",
    "ERR!",
    "GPU is lost",
    "No devices were found",
    "+-----+",
    "|",
    "GPU 0000:01:00.0",
]


@settings(deadline=None, database=None, derandomize=True)
@given(st.one_of(st.text(), st.lists(st.sampled_from(IMITATIONS)).map("".join)))
def test_a_process_name_changes_nothing(name):
    assert read_nvidia_smi(table(name[-60:])) == read_nvidia_smi(table())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Run nvidia-smi and see whether it says No devices were found.",
        "kind: Pod\nmessage: |\n  Failed to initialize NVML: Unknown Error\n",
        '{"message": "Failed to initialize NVML: Unknown Error"}',
        f"[  412.000917] {xid(79)}",
    ],
)
def test_other_files_are_not_taken_for_its_output(text):
    assert not looks_like_nvidia_smi(text.encode())
