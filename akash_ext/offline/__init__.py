"""Reads saved files and pasted output for `check FILE`, and writes support bundles."""
