"""The probes against stand-ins: no test here reaches a driver."""

import functools
import os
import shutil

import psutil
import pytest
from msgspec.structs import replace

from akash_ext import GpuCard, GpuTelemetry
from akash_ext.agent.probes import ProbeResult, Probes
from akash_ext.config import AgentConfig
from tests.agent import stand_in_nvml
from tests.agent.machine import A, B, smi_rows, uuid, write_program
from tests.agent.stand_in_nvml import HOST, LIBRARY, OPERATOR
from tests.rig.waiting import eventually

FIRST, SECOND = {"bus": 0x3B, "uuid": uuid(1)}, {"bus": 0xAF, "uuid": uuid(2)}
HEALTHY = GpuCard(pci=A, uuid=uuid(1))
on_host = functools.partial(ProbeResult, driver_root="/")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def probes(tmp_path, root):
    def make(way, *, smi=None, timeout=60, **plan):
        shutil.rmtree(root, ignore_errors=True)
        if plan:
            stand_in_nvml.install(root / HOST, **plan)
        program = tmp_path / "nvidia-smi"
        if smi:
            write_program(program, smi)
        config = AgentConfig(probe=way, nvidia_smi=str(program), probe_timeout_seconds=timeout)
        return Probes(replace(config, driver_root=str(root)), proc=tmp_path / "proc")

    return make


def test_nvml_gives_each_cards_state_and_a_lost_card_does_not_hide_the_others(probes):
    cards = [FIRST | {"state": "!3"}, {"handle": "!999"}]
    cards.append(SECOND | {"state": "!16", "recovery": 1, "remap_failed": 1})
    broken = GpuCard(pci=B, uuid=uuid(2), probe_error=16, recovery_action=1, remap_failed=True)
    assert probes("auto", cards=cards).run() == on_host("ok", (HEALTHY, broken), (999,))
    assert probes("nvml", cards=[{"handle": "!15"}]).run() == on_host("failed", (), (15,))


def test_each_way_names_the_card_and_the_driver(probes, tmp_path):
    named = GpuCard(pci=A, uuid=uuid(1), model="NVIDIA H100 PCIe", serial="1650000000017")
    expected = ProbeResult("ok", (named, GpuCard(pci=B, uuid=uuid(2))), driver="570.86.15")
    cards = [FIRST | {"model": named.model, "serial": named.serial}, SECOND | {"serial": "0"}]
    assert probes("nvml", cards=cards, driver="570.86.15").run() == replace(
        expected, driver_root="/"
    )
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
    assert replace(probes("auto").run(), problem=None) == ProbeResult(
        "off", cards, driver="570.86.15"
    )


@pytest.mark.parametrize(
    ("plan", "facts"),
    [
        ({"ecc": 2, "sram": 1}, {"uncorrected_errors": 2, "sram_worn": True}),
        ({"state": "!999"}, {"readings_failed": True}),
        ({"fabric_state": 2}, {"fabric": "waiting"}),
        ({"fabric_state": 3, "fabric_status": 23}, {"fabric": "failed"}),
        ({"fabric_state": 3}, {}),
    ],
)
@pytest.mark.parametrize("old", [False, True])
def test_nvml_tells_what_the_long_report_does(probes, plan, facts, old):
    card = GpuCard(pci=A, uuid=uuid(1), **facts)
    assert probes("nvml", cards=[FIRST | plan], old_driver=old).run() == on_host("ok", (card,))


@pytest.mark.parametrize("old", [False, True])
def test_nvml_gives_each_cards_telemetry(probes, old):
    busy = {"state": 0, "celsius": 88, "max_celsius": 87, "slowdown_celsius": 92, "reasons": 0x4D}
    busy |= {"width": 16, "generation": 5, "replays": 7, "corrected": 2**40, "nvlinks": "1101"}
    busy |= {"nvlink_replays": 2**33, "nvlink_recoveries": 1}
    idle = {"state": 8, "celsius": 30, "slowdown_celsius": 95, "reasons": 1, "replays": "!999"}
    result = probes("nvml", cards=[FIRST | busy, SECOND | idle], old_driver=old).run()
    assert [card.telemetry for card in result.cards] == [
        GpuTelemetry(
            celsius=88,
            max_celsius=87,
            throttle_reasons=("power-cap", "hw-slowdown", "hw-thermal"),
            slowdowns={"hw-slowdown": 1, "hw-thermal": 1},
            pcie_width=16,
            pcie_generation=5,
            pcie_replays=7,
            nvlinks_up=3,
            nvlink_errors=2**33 + 1,
            corrected_errors=2**40,
        ),
        GpuTelemetry(celsius=30, max_celsius=95, is_idle=True),
    ]
    assert not result.is_settled


@pytest.mark.parametrize("folder", [HOST, "usr/lib64", f"{HOST}/nvidia/current"])
def test_the_operators_driver_is_preferred_to_one_left_on_the_host(probes, root, folder):
    probing = probes("auto")
    assert not probing.run().is_settled
    stand_in_nvml.install(root / folder, driver="535.1")
    assert probing.run() == on_host("failed", driver="535.1")
    stand_in_nvml.install(root / "run/nvidia/driver" / folder, cards=[FIRST])
    result = probing.run()
    assert (result.cards, result.driver_root) == ((HEALTHY,), "/run/nvidia/driver")
    assert result.is_settled


def test_an_absolute_link_stays_within_its_root_and_a_broken_one_is_skipped(probes, root):
    probing, inner = probes("nvml"), root / "run/nvidia/driver"
    file = stand_in_nvml.install(inner / "opt/driver", cards=[FIRST])
    for folder, target in (
        (root / OPERATOR, LIBRARY),
        (inner / "usr/lib64", "/etc/alternatives/nowhere"),
        (inner / "usr/lib", f"/opt/driver/{file.name}"),
    ):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LIBRARY).symlink_to(target)
    assert probing.run().cards == (HEALTHY,)


def test_a_library_that_does_not_load_is_named(probes, root):
    probing = probes("auto", cards=[FIRST])
    (root / HOST / LIBRARY).write_text("half of a download")
    result = probing.run()
    assert (result.state, "cannot load NVML" in result.problem) == ("off", True)
    assert HOST in result.problem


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
    assert [error.code for error in probes("nvml", init="!18").run().start_errors] == [18]
    assert probes("nvml", init="!4").run().start_errors == ()


def test_auto_falls_back_to_nvidia_smi_and_then_to_a_problem(probes):
    assert "found no libnvidia-ml.so.1" in probes("auto").run().problem
    rows = f"print({smi_rows((A, 1))!r})"
    assert probes("auto", smi=rows).run() == ProbeResult("ok", (HEALTHY,))
    assert probes("off", cards=[FIRST], smi=rows).run() == ProbeResult("off")


@pytest.mark.parametrize(
    ("way", "options", "cause"),
    [
        ("nvml", {}, "/run/nvidia/driver and /"),
        ("auto", {"init": "!18"}, "version mismatch"),
        ("nvml", {"cards": [{"handle": "!4"}]}, "access to no card"),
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
    assert replace(hanging.run(), driver_root=None) == ProbeResult("hung")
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
