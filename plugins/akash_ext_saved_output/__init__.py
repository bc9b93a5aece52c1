"""Evaluates what only saved output shows: errors in logs, and blocks that disagree."""

from akash_ext_saved_output.plugin import SavedOutput

__all__ = ["SavedOutput"]
