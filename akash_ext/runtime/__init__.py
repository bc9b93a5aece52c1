"""The engine wired to a live cluster, with the threads that this takes."""
