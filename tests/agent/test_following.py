"""The log follower on files and pipes. A pseudo-terminal stands in for /dev/kmsg."""

import json
import os
import pty
import threading
import time
import tty
from datetime import timedelta

import msgspec
import pytest

from akash_ext.agent import clock
from akash_ext.agent.memory import Memory
from akash_ext.agent.observations import Observations
from akash_ext.agent.service import LogFollower
from akash_ext.clock import system_time
from akash_ext.config import AgentConfig
from tests.agent.machine import A, B, events, xid
from tests.rig.waiting import eventually

BOOT = "0b007000-0000-4000-8000-000000000001"


class Follower:
    """What it stores is handed to its next start, as the Lease would."""

    def __init__(self, folder):
        self.log, self.boot_id = folder / "kern.log", folder / "boot_id"
        self.boot_id.write_text(BOOT)
        self._checkpoint = folder / "checkpoint"
        self._stored, self._thread = (None, None), None

    def start(self):
        paths = {"boot_id_file": str(self.boot_id), "kubelet_checkpoint": str(self._checkpoint)}
        self.seen, self._stop = Observations(AgentConfig(**paths)), threading.Event()
        self.seen.restore(*self._stored)
        follower = LogFollower(str(self.log), self.seen)
        self._thread = threading.Thread(target=follower.run, args=[self._stop], daemon=True)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
        report, memory = self.seen.snapshot()
        self._stored = report, msgspec.json.decode(memory, type=Memory)

    def write(self, *lines, mode="a"):
        with self.log.open(mode) as log:
            log.writelines(f"{line}\n" for line in lines)

    def report(self):
        return self.seen.snapshot()[0]

    def expect(self, counts):
        wanted = {(code, A): count for code, count in counts.items()}
        eventually(lambda: events(self.report()), equals=wanted, interval=0.01)


@pytest.fixture
def follower(tmp_path):
    follower = Follower(tmp_path)
    yield follower
    follower.stop()


def test_a_file_is_followed_as_it_appears_grows_rotates_and_is_truncated(follower):
    follower.start()
    assert "No such file" in follower.report().problems[0]
    follower.write(xid(13))
    follower.expect({13: 1})
    eventually(lambda: follower.report().problems, equals=())

    with follower.log.open("a", buffering=1) as writer:
        writer.write(f"{xid(13)}\n{xid(48)[:28]}")
        follower.expect({13: 2})
        writer.write(f"{xid(48)[28:]}\r\n")
        follower.log.rename(follower.log.with_suffix(".1"))
        follower.log.touch()
        follower.expect({13: 2, 48: 1})
        writer.write(f"\x1b[32m[ 5.000000] \x1b[0m{xid(31)}\n")
    follower.write(xid(43))
    follower.expect({13: 2, 48: 1, 31: 1, 43: 1})

    follower.write(xid(79), "more than the file held before " * 9, mode="w")
    follower.expect({13: 2, 48: 1, 31: 1, 43: 1, 79: 1})


def test_no_part_of_an_endless_line_is_taken_for_a_line(follower):
    follower.write("x" * 2**17 + xid(79), xid(13))
    follower.start()
    follower.expect({13: 1})


def test_lines_read_before_a_reboot_are_not_faults_of_the_next_boot(follower):
    follower.write(f"[ 900.000000] {xid(79)}")
    follower.start()
    follower.expect({79: 1})
    follower.boot_id.write_text("another")
    follower.write(f"[  20.000000] {xid(13)}")
    follower.expect({13: 1})
    follower.write(f"[ 900.000000] {xid(79)}")
    follower.expect({13: 1, 79: 1})


def syslog(ago, message, form="%Y-%m-%dT%H:%M:%S.%f%z"):
    return f"{clock.booted_at() - ago:{form}} gpu-7 kernel: {message}"


def journal(boot_id, message):
    entry = {"MESSAGE": message, "_TRANSPORT": "kernel", "_BOOT_ID": boot_id.replace("-", "")}
    return json.dumps(entry)


NOW, HOUR, WEEK = timedelta(0), timedelta(hours=1), timedelta(days=7)
ORDINARY = ["[  30.000000] usb 1-1: new high-speed USB device number 2"] * 9000


@pytest.mark.parametrize(
    "lines",
    [
        [f"kernel: {xid(79)}", "kernel: Linux version 6.8.0", f"kernel: {xid(13)}"],
        [f"[9000.000000] {xid(79)}", f"[  20.000000] {xid(13)}", *ORDINARY],
        [syslog(HOUR, xid(79)), syslog(NOW, xid(13))],
        [syslog(WEEK, xid(79), "%b %e %T"), syslog(HOUR, xid(13), "%b %e %T")],
        [journal("0" * 32, xid(79)), journal(BOOT, xid(13))],
    ],
    ids=["banner", "uptime", "date", "date without a zone", "boot id"],
)
def test_earlier_boots_in_a_persistent_log_are_passed_over(follower, lines):
    follower.write(*lines)
    follower.start()
    follower.expect({13: 1})


def test_a_file_last_written_before_this_boot_holds_nothing_of_it(follower):
    follower.write(xid(79))
    os.utime(follower.log, (0, clock.booted_at().timestamp() - 60))
    follower.start()
    memory = lambda: msgspec.json.decode(follower.seen.snapshot()[1], type=Memory)  # noqa: E731
    eventually(lambda: memory().cursor.place.offset, 10)
    follower.write(xid(13))
    follower.expect({13: 1})


def test_a_fault_that_came_unread_before_a_reboot_is_not_of_the_next_boot(follower):
    follower.write(xid(31))
    follower.start()
    follower.expect({31: 1})
    follower.stop()
    follower.write(xid(79), "[    0.000000] Linux version 6.8.0", xid(13))
    follower.boot_id.write_text("another")
    follower.start()
    follower.expect({13: 1})


def test_an_old_fault_is_dated_when_it_happened_and_a_live_one_on_arrival(follower):
    follower.write(f"[{time.monotonic() - 20:.6f}] {xid(79)}")
    began = system_time()
    follower.start()
    follower.write(f"[Tue Mar  3 08:15:02 2020] {xid(13)}")
    follower.expect({79: 1, 13: 1})
    old, live = follower.report().events
    assert began - timedelta(seconds=30) < old.first_at < began - timedelta(seconds=19)
    assert began <= live.first_at <= system_time()


def test_a_pipe_outlasts_its_writers_and_a_writer_that_starts_over_repeats_nothing(follower):
    os.mkfifo(follower.log)
    follower.start()
    ring = ["[  1.000000] usb 1-1: new device", f"[ 50.000000] {xid(79)}"]
    follower.write(*ring)
    follower.expect({79: 1})
    follower.write(*ring, f"[ 60.000000] {xid(13)}")
    follower.expect({79: 1, 13: 1})
    follower.log.write_text(f"[ 70.000000] {xid(79)}")
    follower.expect({79: 2, 13: 1})


def test_the_device_is_resumed_by_sequence_and_overruns_are_counted(follower, monkeypatch):
    kernel, device = pty.openpty()
    tty.setraw(device)
    follower.log.symlink_to(os.ttyname(device))
    ring = (
        f"6,40,1000,-;usb 1-1: x\n SUBSYSTEM=usb\n4,41,2000,-;{xid(79)}\n12,42,3000,-;{xid(48)}\n"
    )
    os.write(kernel, ring.encode())
    follower.start()
    follower.expect({79: 1})
    before = follower.report()
    follower.stop()

    overruns, read = [BrokenPipeError()], os.read

    def read_after_an_overrun(fd, size):
        if overruns and os.isatty(fd):
            raise overruns.pop()
        return read(fd, size)

    monkeypatch.setattr(os, "read", read_after_an_overrun)
    os.write(kernel, f"{ring}4,50,4000,-;{xid(13, B)}\n".encode())
    follower.start()
    eventually(lambda: events(follower.report()), equals={(79, A): 1, (13, B): 1})
    assert (before.lost_records, follower.report().lost_records, overruns) == (0, 7, [])
    assert follower.report().events[0] == before.events[0]
    follower.stop()
    os.close(kernel)
    os.close(device)


def test_readers_that_do_not_work_are_named_with_their_cause(follower, tmp_path):
    follower.log.mkdir()
    follower.boot_id.unlink()
    (tmp_path / "checkpoint").write_text('{"Data": ')
    follower.start()
    follower.seen.note_scan({}, None)
    boot, log, checkpoint = follower.report().problems
    assert boot == f"boot id: cannot read {follower.boot_id}: No such file or directory"
    assert log == f"kernel log: cannot read {follower.log}: it is a directory"
    assert "not a valid kubelet checkpoint" in checkpoint
