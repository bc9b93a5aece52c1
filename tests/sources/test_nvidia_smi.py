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
        ("No devices were found", None, None),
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
    assert errors(table(second_card="ERR!  ERR!  ERR!   N/A / N/A")) == [(B, None)]
    assert errors(table(second_card="[GPU requires reset]")) == [(B, 16)]


def test_uuids_come_from_a_query_and_from_the_long_report():
    long_report = (
        f"=====NVSMI LOG=====\nGPU 00000000:3B:00.0\n    GPU UUID      : {uuid(1)}\n"
        "    Processes\n        Name : /tmp/x\nNo devices were found\n"
    )
    for text in (smi_rows((A, 1)), long_report):
        assert (read_nvidia_smi(text).cards, errors(text)) == ((GpuCard(pci=A, uuid=uuid(1)),), [])


IMITATIONS = [
    "\n",
    "ERR!",
    "GPU is lost",
    "No devices were found",
    "+-----+",
    "|",
    "GPU 0000:01:00.0",
]


@settings(deadline=None, database=None)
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
