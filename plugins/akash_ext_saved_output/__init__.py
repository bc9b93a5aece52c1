"""Judges what only saved output tells: logs' errors, and blocks that disagree."""

from akash_ext_saved_output.plugin import SavedOutput

__all__ = ["SavedOutput"]
