"""The guard, and the actions behind it."""
