"""The node agent, which reports the state of a node's GPUs. Plugins evaluate the report."""
