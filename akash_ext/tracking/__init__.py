"""Findings through time: when they open, what is due for them, and when they close."""
