"""Run `akash-ext` as its users do: a process with a config file, cut off from this machine.

    product = rig.start_product({"actions": {"allow": ["cordon"]}})
    product.wait_for_finding("gpu-fault", node="node1")
    product.findings(); product.logs("some event"); product.get("/metrics").text
    product.stop(); product.start()                  # also kill(), freeze(), thaw()
    product.command("check", "--json").returncode    # one shot, with the same config

    agent = rig.start_agent("node1")
    agent.write_kernel_log("NVRM: Xid ...")          # also agent.sysfs, agent.boot_id_file

The config is a dict of tables, laid over defaults that keep every path and port in the test's own
hands. A value of None removes a default.
"""

import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import requests

from .processes import free_port, kill, spawn
from .waiting import TIMEOUT, eventually

EXECUTABLE = Path(sys.executable).with_name("akash-ext")


class Product:
    def __init__(self, folder, config=None, *, kubeconfig=None, env=None):
        self.folder = Path(folder)
        self.kernel_log = self.folder / "kernel.log"
        self.sysfs = self.folder / "sys"
        self.boot_id_file = self.folder / "boot_id"
        self.kubelet_checkpoint = self.folder / "kubelet_internal_checkpoint"
        self.driver_root = self.folder / "driver-root"
        self.evidence_folder = self.folder / "evidence"
        self.config_file = self.folder / "config.toml"
        (self.sysfs / "bus/pci/devices").mkdir(parents=True)
        self.kernel_log.touch()
        self.set_boot_id(uuid.uuid4())
        agent_paths = (
            "kernel_log",
            "sysfs",
            "boot_id_file",
            "kubelet_checkpoint",
            "driver_root",
            "evidence_folder",
        )
        self.config = {
            "http": {"operator_listen": f"127.0.0.1:{free_port()}"},
            "agent": {name: getattr(self, name) for name in agent_paths} | {"probe": "off"},
        }
        self.configure(config or {})
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "KUBECONFIG": str(kubeconfig or self.folder / "no-kubeconfig"),
            **(env or {}),
        }
        self.executable = EXECUTABLE
        self.process = None
        self._arguments = ("run",)
        self._stdout, self._stderr = self.folder / "stdout", self.folder / "stderr"

    @property
    def url(self):
        return f"http://{self.config['http']['operator_listen']}"

    def configure(self, changes):
        """Change the config file, for the next start."""
        self.config = merged(self.config, changes)
        self.config_file.write_text(to_toml(self.config))

    def start(self, *arguments):
        """Start a command in the background: by default the same one as last time."""
        assert not self.is_running(), "it is already running"
        self._arguments = arguments or self._arguments
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self.process = self._spawn(self._arguments, stdout=stdout, stderr=stderr)
        return self

    def command(self, *arguments, stdin="", timeout=TIMEOUT):
        """Run a command to its end, and return a CompletedProcess with text output."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self._spawn(arguments, text=True, **pipes) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def wait_ready(self, timeout=TIMEOUT):
        eventually(lambda: self.get("/readyz").status_code, timeout, equals=200, interval=0.1)
        return self

    def wait(self, timeout=TIMEOUT):
        """Wait for it to end by itself, and return its exit status."""
        return self.process.wait(timeout)

    def stop(self, timeout=TIMEOUT):
        self.process.terminate()
        return self.wait(timeout)

    def kill(self):
        if self.process:
            kill(self.process)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def request(self, method, path, **options):
        """A request to the operator listener. `options` are those of `requests`."""
        if not self.is_running():
            # Not an error that `eventually` waits out: a crash should fail the test at once.
            raise RuntimeError(f"akash-ext is not running. It wrote:\n{self.output()[-4000:]}")
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, **{"timeout": 30} | options)

    def findings(self, code=None, **fields):
        """The open findings, or those with this code and these fields."""
        wanted = fields | ({"code": code} if code else {})
        return _matching(self.get("/findings").json()["findings"], wanted)

    def wait_for_finding(self, code, timeout=TIMEOUT, **fields):
        def found():
            findings = self.findings()
            matching = _matching(findings, fields | {"code": code})
            assert matching, f"no {code} with {fields} among {findings}"
            return matching[0]

        return eventually(found, timeout, interval=0.1)

    def logs(self, event=None, **fields):
        """The JSON log lines of every start so far, or those with this event and these fields."""
        lines = _text(self._stderr).splitlines(keepends=True)
        entries = [json.loads(line) for line in lines if line[0] == "{" and line.endswith("}\n")]
        return _matching(entries, fields | ({"event": event} if event else {}))

    def output(self):
        """All that it wrote: stdout, then stderr."""
        return _text(self._stdout) + _text(self._stderr)

    def write_kernel_log(self, *lines):
        with self.kernel_log.open("a") as log:
            log.writelines(f"{line}\n" for line in lines)

    def set_boot_id(self, boot_id):
        draft = self.boot_id_file.with_suffix(".new")
        draft.write_text(f"{boot_id}\n")
        draft.replace(self.boot_id_file)

    def _spawn(self, arguments, **options):
        command = [self.executable, arguments[0], "--config", self.config_file, *arguments[1:]]
        return spawn(command, cwd=self.folder, env=self.env, **options)


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def to_toml(table, path=()):
    lines = [f"[{'.'.join(map(_toml_value, path))}]\n"] if path else []
    for key, value in table.items():
        if value is not None and not isinstance(value, dict):
            lines.append(f"{_toml_value(str(key))} = {_toml_value(value)}\n")
    for key, value in table.items():
        if isinstance(value, dict):
            lines.append(to_toml(value, (*path, str(key))))
    return "".join(lines)


def _toml_value(value):
    if isinstance(value, dict):
        pairs = (f"{_toml_value(str(key))} = {_toml_value(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    if isinstance(value, float):
        return repr(value)  # TOML spells nan and inf as Python does
    return json.dumps(value, default=str, ensure_ascii=False)


def _matching(entries, wanted):
    return [each for each in entries if all(each.get(k) == v for k, v in wanted.items())]


def _text(path):
    return path.read_text(errors="replace") if path.exists() else ""
