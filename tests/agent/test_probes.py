"""The probes against stand-ins: no test here reaches a driver."""

import json
import os
from pathlib import Path

import psutil
import pytest

from akash_ext import GpuCard
from akash_ext.agent.probes import ProbeResult, Probes
from akash_ext.config import AgentConfig
from tests.agent.machine import A, B, smi_rows, uuid, write_program
from tests.rig.waiting import eventually

FIRST, SECOND = {"bus": 0x3B, "uuid": uuid(1)}, {"bus": 0xAF, "uuid": uuid(2)}
HEALTHY = GpuCard(pci=A, uuid=uuid(1))


@pytest.fixture
def probes(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("stand_in_nvml")))

    def make(way, *, smi=None, timeout=60, **plan):
        monkeypatch.setenv("STAND_IN_NVML", json.dumps(plan))
        program = tmp_path / "nvidia-smi"
        if smi:
            write_program(program, smi)
        config = AgentConfig(probe=way, nvidia_smi=str(program), probe_timeout_seconds=timeout)
        return Probes(config, proc=tmp_path / "proc")

    return make


def test_nvml_gives_each_cards_state_and_a_lost_card_does_not_hide_the_others(probes):
    cards = [FIRST | {"state": 3}, {"handle": 999}]
    cards.append(SECOND | {"state": 16, "recovery": 1, "rows": [3, 2, 0, 1]})
    broken = GpuCard(pci=B, uuid=uuid(2), probe_error=16, recovery_action=1, remap_failed=True)
    assert probes("auto", cards=cards).run() == ProbeResult("ok", (HEALTHY, broken), (999,))
    assert probes("nvml", cards=[{"handle": 15}]).run() == ProbeResult("failed", (), (15,))


def test_each_way_names_the_card_and_the_driver(probes, tmp_path):
    named = GpuCard(pci=A, uuid=uuid(1), model="NVIDIA H100 PCIe", serial="1650000000017")
    expected = ProbeResult("ok", (named, GpuCard(pci=B, uuid=uuid(2))), driver="570.86.15")
    cards = [FIRST | {"model": named.model, "serial": named.serial}, SECOND | {"serial": "0"}]
    assert probes("nvml", cards=cards, driver="570.86.15").run() == expected
    rows = "pci.bus_id, uuid, temperature.gpu, name, serial, driver_version\n"
    rows += f"{smi_rows((A, 1))}, {named.model}, {named.serial}, 570.86.15\n"
    rows += f"{smi_rows((B, 2))}, [N/A], [N/A], 570.86.15"
    assert probes("nvidia-smi", smi=f"print({rows!r})").run() == expected

    (tmp_path / "nvidia-smi").unlink()
    for pci, model, id in ((A, named.model, uuid(1)), (B, "Unknown", "GPU-????????-????")):
        (folder := tmp_path / f"proc/gpus/{pci}.0").mkdir(parents=True)
        text = f"Model: \t\t {model}\nIRQ: \t\t 9\nGPU UUID: \t {id}\nBus Location: \t {pci}.0\n"
        (folder / "information").write_text(text)
    version = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build\n"
    (tmp_path / "proc/version").write_text(version + "GCC version:  gcc version 12.3.0\n")
    cards = GpuCard(pci=A, uuid=uuid(1), model=named.model), GpuCard(pci=B)
    assert probes("auto", init=12).run() == ProbeResult("off", cards, driver="570.86.15")


@pytest.mark.parametrize(
    ("plan", "facts"),
    [
        ({"ecc": 2, "sram": 1}, {"uncorrected_errors": 2, "sram_worn": True}),
        ({"state": 999}, {"readings_failed": True}),
        ({"fabric": [2, 0]}, {"fabric": "waiting"}),
        ({"fabric": [3, 23]}, {"fabric": "failed"}),
        ({"fabric": [3, 0]}, {}),
    ],
)
def test_nvml_tells_what_the_long_report_does(probes, plan, facts):
    card = GpuCard(pci=A, uuid=uuid(1), **facts)
    assert probes("nvml", cards=[FIRST | plan]).run() == ProbeResult("ok", (card,))


def test_nvidia_smi_is_asked_for_what_its_reader_knows(probes):
    answers = {"pci.bus_id": "00000000:3B:00.0", "uuid": uuid(1), "retired_pages.pending": "Yes"}
    answers["ecc.errors.uncorrected.volatile.total"] = "3"
    smi = (
        "assert sys.argv[2] == '--format=csv'; asked = sys.argv[1].split('=')[1].split(',')\n"
        f"print(*asked, sep=', '); print(*({answers}.get(f, '[N/A]') for f in asked), sep=', ')"
    )
    card = GpuCard(pci=A, uuid=uuid(1), remap_pending=True, uncorrected_errors=3)
    assert probes("nvidia-smi", smi=smi).run() == ProbeResult("ok", (card,))


def test_only_a_start_error_that_tenants_may_share_is_passed_on(probes):
    assert [error.code for error in probes("nvml", init=18).run().start_errors] == [18]
    assert probes("nvml", init=4).run().start_errors == ()


def test_auto_falls_back_to_nvidia_smi_and_then_to_nothing(probes):
    assert probes("auto", init=12).run() == ProbeResult("off")
    rows = f"print({smi_rows((A, 1))!r})"
    assert probes("auto", init=12, smi=rows).run() == ProbeResult("ok", (HEALTHY,))
    assert probes("off", cards=[FIRST], smi=rows).run() == ProbeResult("off")


@pytest.mark.parametrize(
    ("way", "options", "cause"),
    [
        ("nvml", {"init": 12}, "Library Not Found"),
        ("auto", {"init": 18}, "version mismatch"),
        ("nvml", {"cards": [{"handle": 4}]}, "access to no card"),
        ("nvidia-smi", {}, "No such file"),
        ("nvidia-smi", {"smi": "sys.exit('Failed to initialize NVML: Unknown Error')"}, "Unknown"),
        ("nvidia-smi", {"smi": "print('no such field'); sys.exit(2)"}, "status 2: no such field"),
        ("nvidia-smi", {"smi": "print('x' * 999)"}, "status 0"),
    ],
)
def test_trouble_with_the_set_up_is_a_problem_and_not_a_failed_card(probes, way, options, cause):
    result = probes(way, **options).run()
    assert (result.state, cause in result.problem) == ("off", True)


@pytest.mark.parametrize("smi", ["print('No devices were found'); sys.exit(6)", "sys.exit(15)"])
def test_nvidia_smi_that_reaches_no_card_has_failed(probes, smi):
    assert probes("nvidia-smi", smi=smi).run() == ProbeResult("failed")


@pytest.mark.parametrize(
    ("way", "options"),
    [("nvml", {"cards": [{"handle": "hang"}]}), ("nvidia-smi", {"smi": "while True: print('x')"})],
)
def test_a_probe_that_does_not_end_is_hung(probes, way, options):
    hanging = probes(way, timeout=0.5, **options)
    assert hanging.run() == ProbeResult("hung")
    hanging.close()


def test_no_second_probe_starts_while_one_survives_being_killed(probes, monkeypatch, tmp_path):
    pids = tmp_path / "pids"
    body = f"print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True); time.sleep(600)"
    stuck = probes("nvidia-smi", smi=body, timeout=0.2)
    # No test can put a process into uninterruptible sleep, so the signal is withheld.
    with monkeypatch.context() as patch:
        patch.setattr(os, "killpg", lambda *_: None)
        assert [stuck.run().state for _ in range(3)] == ["hung"] * 3
    (pid,) = eventually(lambda: pids.read_text().split())
    psutil.Process(int(pid)).kill()
    write_program(tmp_path / "nvidia-smi", f"print({smi_rows((A, 1))!r})")
    eventually(lambda: stuck.run().state, equals="ok")
