"""Findings through time, and what plugins remember."""
