"""`akash-ext wait-gpus`."""

import logging
import time
from collections.abc import Sequence

import click

from akash_ext.api.findings import Finding
from akash_ext.api.report import Report
from akash_ext.cli.common import config_option, set_up_logging, stop_on_signals
from akash_ext.config import Config
from akash_ext.errors import ConfigError, Unavailable
from akash_ext.text import describe_crash, printable

_TIMEOUT, _INIT_TIMEOUT = 300, 60
_REMIND_SECONDS = 15
_TIMED_OUT, _INTERRUPTED = 1, 130


class _WaitCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except ConfigError as error:
            if not ctx.params.get("init_container"):
                raise
            _let_operator_start(str(error))
            ctx.exit(0)


def _seconds(
    _context: click.Context, _option: click.Parameter, value: float | None
) -> float | None:
    if value is not None and not value >= 0:
        raise click.BadParameter("it must be 0 or more seconds")
    return value


@click.command("wait-gpus", cls=_WaitCommand)
@config_option
@click.option(
    "--timeout",
    type=float,
    callback=_seconds,
    metavar="SECONDS",
    help=f"Default: {_TIMEOUT}, or {_INIT_TIMEOUT} with --init-container. 0 looks once.",
)
@click.option(
    "--init-container",
    is_flag=True,
    is_eager=True,
    help="Delay the inventory operator: wait only for nodes that can get their GPUs "
    "without it, and exit 0 whatever happens.",
)
def wait_gpus(config: Config, timeout: float | None, init_container: bool) -> None:
    """Wait until every node that should have GPUs has them allocatable.

    Exits 0 once they do, 1 on time-out, and 3 if the cluster could not be read.
    """
    set_up_logging(logging.ERROR)
    if not init_container:
        raise SystemExit(_wait(config, _TIMEOUT if timeout is None else timeout, holding=False))
    try:
        if _wait(config, _INIT_TIMEOUT if timeout is None else timeout, holding=True):
            _let_operator_start("the wait is over")
    except (ConfigError, Unavailable) as error:
        _let_operator_start(str(error))
    except Exception as error:
        _let_operator_start(describe_crash(error))


def _wait(config: Config, timeout: float, *, holding: bool) -> int:
    began, stop = time.monotonic(), stop_on_signals()
    from akash_ext.gpu_wait import GpuWait

    progress = _Progress(began)
    with GpuWait(config, holding=holding) as watch:
        report = watch.wait(timeout, stop, progress.show, progress.note)
    return _conclude(report, watch.lacking(report), timeout) if report else _INTERRUPTED


class _Progress:
    """Prints progress to stderr whenever it changes, and periodically while it does not."""

    def __init__(self, began: float) -> None:
        self._began = self._shown_at = began
        self._lines: Sequence[str] = ()
        self._noted: set[str] = set()

    def show(self, lines: Sequence[str]) -> None:
        now = time.monotonic()
        if lines != self._lines or now - self._shown_at >= _REMIND_SECONDS:
            self._lines, self._shown_at = lines, now
            for line in lines:
                click.echo(f"[{now - self._began:3.0f} s] {printable(line)}", err=True)

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            click.echo(f"note: {printable(text)}", err=True)


def _conclude(report: Report, lacking: list[Finding], timeout: float) -> int:
    if lacking:
        names = ", ".join(finding.node or "" for finding in lacking)
        click.echo(printable(f"Timed out after {timeout:g} s waiting for GPUs on {names}."))
        for finding in lacking:
            click.echo(printable(f"{finding.message} {finding.advice}"))
        return _TIMED_OUT
    nodes = report.cluster.nodes.values()
    schedulable = [node for node in nodes if node.ready and not node.unschedulable]
    counts = [
        (node.allocatable.gpu if node.allocatable else 0) + sum(node.other_gpus.values())
        for node in schedulable
    ]
    total, gpu_nodes = sum(counts), sum(map(bool, counts))
    summary = f"{total} GPUs are allocatable on {gpu_nodes} of {len(nodes)} nodes"
    if skipped := len(nodes) - len(schedulable):
        summary += f"; {skipped} not Ready or cordoned"
    click.echo(f"No node to wait for: {summary}.")
    return 0


def _let_operator_start(cause: str) -> None:
    click.echo(f"akash-ext: {printable(cause)}; letting the inventory operator start", err=True)
