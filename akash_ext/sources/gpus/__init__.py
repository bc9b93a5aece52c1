"""GPU facts from the kernel log, the driver and the node agents."""
