"""Saves the evidence that a reboot erases. It can hold tenants' details, so only root reads it."""

import os
import re
import shutil
import signal
import stat
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from akash_ext.api.agent_facts import AgentReport
from akash_ext.config import AgentConfig
from akash_ext.log import log
from akash_ext.text import describe_error
from akash_ext.threads import spawn

_ORDER_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")
_OWN_FILES = ("report.json", "kernel.log", "pci.txt")
_PCI_FILES = ("current_link_*", "max_link_*", "aer_dev_*", "power_state", "enable")
# No one file may take more than this part of the size limit.
_FILES_AT_THE_LIMIT = 4
_ULIMIT_BLOCK_BYTES = 512


class Evidence:
    """Keeps one folder for each reboot, and deletes the oldest when over the size limit."""

    def __init__(self, config: AgentConfig, bug_report_command: Sequence[str]) -> None:
        self.root = Path(config.evidence_folder)
        self._config, self._command = config, bug_report_command
        self._most_bytes = config.evidence_megabytes * 2**20
        self._file_bytes = self._most_bytes // _FILES_AT_THE_LIMIT
        self._child: subprocess.Popen[bytes] | None = None

    def make_root(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        # The kubelet creates a hostPath that everyone can read.
        self.root.chmod(0o700)

    def save(self, order_id: str, report: AgentReport) -> str | None:
        """Returns the folder, with as much as could be saved by the deadline."""
        folder = self.root / order_id
        # On a thread, since a read of a hung card may never return.
        worker = spawn("evidence", lambda: self._collect(folder, report))
        worker.join(self._config.evidence_seconds)
        if worker.is_alive():
            log().warning("the evidence is incomplete, because its time ran out")
        if self._child and self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        with suppress(OSError):
            self._trim_and_flush()
        return str(folder) if os.path.isdir(folder) else None

    def _collect(self, folder: Path, report: AgentReport) -> None:
        for step in (self._save_report, self._save_kernel_log, self._save_pci, self._run_command):
            try:
                self.make_root()
                folder.mkdir(mode=0o700, exist_ok=True)
                step(folder, report)
            except OSError as error:
                log().warning(
                    "evidence not saved", file=error.filename, error=describe_error(error)
                )

    def _save_report(self, folder: Path, report: AgentReport) -> None:
        (folder / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))

    def _save_kernel_log(self, folder: Path, _report: AgentReport) -> None:
        # Reading a pipe would take its lines away from the agent.
        if stat.S_ISFIFO((about := os.stat(self._config.kernel_log)).st_mode):
            return
        descriptor = os.open(self._config.kernel_log, os.O_RDONLY | os.O_NONBLOCK)
        with (
            open(descriptor, "rb", buffering=0) as source,
            (folder / "kernel.log").open("wb") as to,
        ):
            if about.st_size > self._file_bytes:
                source.seek(about.st_size - self._file_bytes)
            while to.tell() < self._file_bytes:
                # /dev/kmsg reports an overwritten record this way, and then goes on.
                with suppress(BrokenPipeError):
                    if not (chunk := source.read(2**16)):
                        return
                    to.write(chunk)

    def _save_pci(self, folder: Path, report: AgentReport) -> None:
        devices = Path(self._config.sysfs, "bus/pci/devices")
        patterns = (f"{card.pci}.*/{name}" for card in report.cards for name in _PCI_FILES)
        with (folder / "pci.txt").open("w", buffering=1) as to:
            for path in (path for pattern in patterns for path in sorted(devices.glob(pattern))):
                with suppress(OSError):
                    value = path.read_text(errors="replace").strip()
                    to.write(f"{path.relative_to(devices)}: {value}\n")

    def _run_command(self, folder: Path, _report: AgentReport) -> None:
        if not self._command:
            return
        limited = f'ulimit -f {self._file_bytes // _ULIMIT_BLOCK_BYTES} && exec "$@"'
        with (folder / "bug-report.out").open("wb") as output:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", limited, "sh", *self._command],
                cwd=folder,
                env=os.environ | {"EVIDENCE": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._child.wait()

    def _trim_and_flush(self) -> None:
        ours = (each for each in self.root.iterdir() if _ORDER_ID.fullmatch(each.name))
        folders, room = sorted(ours, key=lambda each: -each.stat().st_mtime), self._most_bytes
        for folder in folders:
            files = (path for path in folder.rglob("*") if stat.S_ISREG(path.lstat().st_mode))
            ours_first = sorted(files, key=lambda path: path.name not in _OWN_FILES)
            sizes = [(path.stat().st_size, path) for path in ours_first]
            if folder != folders[0] and sum(size for size, _ in sizes) > room:
                shutil.rmtree(folder)
                continue
            for size, path in sizes:
                with path.open("r+b") as file:
                    room -= file.truncate(min(size, room))
                    # A BMC's reset flushes nothing.
                    os.fsync(file.fileno())
