"""Provider logs, kernel logs and `nvidia-smi` output."""

from collections.abc import Callable, Iterable

from akash_ext.decode.kernel_log import looks_like_kernel_log, read_kernel_log
from akash_ext.decode.nvidia_smi import looks_like_nvidia_smi, read_nvidia_smi
from akash_ext.decode.provider_log import looks_like_provider_log, read_provider_log
from akash_ext.facts.gpus import AgentReport
from akash_ext.files.cleaning import clean_blocks, clean_whole
from akash_ext.files.limits import NVIDIA_SMI_BYTES
from akash_ext.files.saved import Saved

LogReader = Callable[[Saved, Iterable[bytes]], None]


def readers_for(head: bytes) -> list[LogReader]:
    """More than one where the outputs of several commands were saved together."""
    tests: dict[LogReader, Callable[[bytes], bool]] = {
        _read_provider_log: looks_like_provider_log,
        _read_kernel_log: looks_like_kernel_log,
        _read_nvidia_smi: looks_like_nvidia_smi,
    }
    return [reader for reader, suits in tests.items() if head.strip() and suits(head)]


def stream(reader: LogReader, saved: Saved, chunks: Iterable[bytes]) -> None:
    # Newer providers colour every line. Their reader uncolours only the few that it needs.
    reader(saved, clean_blocks(chunks, keep_colours=reader is _read_provider_log))


def _read_provider_log(saved: Saved, blocks: Iterable[bytes]) -> None:
    saved.add_orders(read_provider_log(blocks))


def _read_kernel_log(saved: Saved, blocks: Iterable[bytes]) -> None:
    saved.add_report(AgentReport(events=read_kernel_log(blocks)))


def _read_nvidia_smi(saved: Saved, blocks: Iterable[bytes]) -> None:
    text = clean_whole(blocks, NVIDIA_SMI_BYTES, "`nvidia-smi` output").decode()
    saved.add_report(read_nvidia_smi(text))
