"""Bytes to facts, with one folder for each origin."""
