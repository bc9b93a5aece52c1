"""Carries out the order to reboot this node, if the agent's own checks pass.

The order is in the ConfigMap `akash-ext-control`, which agents can read but not write. The attempt
is first recorded on the node's disk, so that no restart of agent or controller repeats a reboot.
"""

import os
import shlex
import subprocess
import threading
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from akash_ext.agent.evidence import Evidence
from akash_ext.agent.observations import Observations
from akash_ext.api.agent_facts import AgentReport
from akash_ext.api.findings import REBOOT_NODE
from akash_ext.api.reboots import RebootAttempt, RebootOrder, RepairRequest
from akash_ext.config import Config
from akash_ext.errors import ConfigError
from akash_ext.kube import control
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.control import Control
from akash_ext.log import log
from akash_ext.text import describe_error
from akash_ext.threads import keep_trying

_COMMAND_SECONDS = 120
_TO_PUBLISH_SECONDS = 1.0
_READER = "reboot orders"


class Reboots:
    """Polls for reboot orders. The reboot command has no default: the chart or admin sets it."""

    def __init__(self, config: Config, node: str, kube: Kube, observed: Observations) -> None:
        self._config, self._node, self._observed = config.agent, node, observed
        self._configmaps = ConfigMaps(kube, config.state.namespace)
        self._command = _command(config.agent.reboot_command, "AKASH_EXT_REBOOT_COMMAND")
        bug_report = _command(config.agent.bug_report_command, "AKASH_EXT_BUG_REPORT_COMMAND")
        self._evidence = Evidence(config.agent, bug_report)
        self._attempt_file = self._evidence.root / "attempt.json"
        self._attempt: RebootAttempt | None = None
        self._is_able = bool(self._command) and REBOOT_NODE in config.actions.allow
        if self._is_able:
            with suppress(OSError, msgspec.DecodeError):
                stored = self._attempt_file.read_bytes()
                self._attempt = msgspec.json.decode(stored, type=RebootAttempt)

    def added_to(self, report: AgentReport) -> AgentReport:
        return replace(report, can_reboot=self._is_able, reboot_attempt=self._attempt)

    def run(self, stop: threading.Event) -> None:
        def note(error: Exception) -> None:
            self._observed.note_problem(_READER, str(error))

        if self._is_able:
            self._observed.signals.restored.wait()
            keep_trying(stop, lambda: self._poll(stop), note)

    def _poll(self, stop: threading.Event) -> float:
        """Returns the seconds until the next poll."""
        stored = self._read_control()
        self._observed.note_problem(_READER, None)
        order, report = stored.reboots.get(self._node), self._report()
        is_new = order and not (self._attempt and self._attempt.order == order.id)
        if order and is_new and order.boot_id == report.boot_id:
            self._carry_out(order, stored, stop)
        return self._config.scan_seconds if report.lost_cards else self._config.heartbeat_seconds

    def _carry_out(self, order: RebootOrder, stored: Control, stop: threading.Event) -> None:
        attempt = RebootAttempt(order=order.id, error=self._objection(order, stored))
        if not attempt.error:
            log().info("saving the evidence before a reboot", order=order.id)
            evidence = self._evidence.save(order.id, self._report())
            # That took time, in which a person may have paused akash-ext.
            error = self._objection(order, self._read_control())
            attempt = replace(attempt, evidence=evidence, error=error)
        if stop.is_set() or not self._record(attempt):
            return
        stop.wait(_TO_PUBLISH_SECONDS)
        log().warning("rebooting the node", order=order.id, evidence=attempt.evidence)
        if (error := self._run_command()) and not stop.is_set():
            self._record(replace(attempt, error=error))

    def _objection(self, order: RebootOrder, stored: Control) -> str | None:
        now, report = self._configmaps.kube.server_time(), self._report()
        if stored.reboots.get(self._node) != order or order.boot_id != report.boot_id:
            return "the order no longer stands"
        if now >= order.expires_at:
            return "the order had expired"
        if stored.paused or stored.maintenance_until(self._node, now):
            return "akash-ext was paused, or the node was under maintenance"
        if not order.requested_at:
            return None if report.lost_cards else "the agent saw no lost card"
        request = RepairRequest(boot_id=order.boot_id, at=order.requested_at)
        return None if stored.repairs.get(self._node) == request else "no person had asked for it"

    def _record(self, attempt: RebootAttempt) -> bool:
        """Store the attempt, so that a restarted agent repeats none. Returns whether to go on."""
        try:
            self._evidence.make_root()
            with self._attempt_file.open("wb") as file:
                file.write(msgspec.json.encode(attempt))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            cause = f"the agent cannot write {self._attempt_file}: {describe_error(error)}"
            attempt = replace(attempt, error=attempt.error or cause)
        if attempt.error:
            log().error("the node is not rebooted", order=attempt.order, error=attempt.error)
        self._attempt = attempt
        self._observed.signals.publish_now()
        return not attempt.error

    def _run_command(self) -> str | None:
        """Returns the command's error. Its output may have a BMC's password, so is only logged."""
        try:
            done = subprocess.run(
                self._command,
                env=os.environ | {"NODE_NAME": self._node},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"the reboot command did not end within {_COMMAND_SECONDS} s"
        except OSError as error:
            return f"the reboot command cannot be run: {describe_error(error)}"
        # A signal may come from the shutdown itself.
        if done.returncode <= 0:
            return None
        log().error("the reboot command failed", stderr=done.stderr[-500:].decode(errors="replace"))
        return f"the reboot command ended with status {done.returncode}"

    def _read_control(self) -> Control:
        found = self._configmaps.find(control.NAME)
        return found.content(Control) if found else Control()

    def _report(self) -> AgentReport:
        self._observed.check_boot()
        return self._observed.report()


def _command(configured: tuple[str, ...], variable: str) -> tuple[str, ...]:
    try:
        return configured or tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise ConfigError(f"${variable} is not a command line: {error}") from None
