"""The node agent. It reports what it sees of a node's GPUs, and leaves judging to the plugins."""
