"""Turning requests into guarded writes, with one module for each action."""
