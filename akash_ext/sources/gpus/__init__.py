"""What the kernel, the driver and the agents say about GPUs."""
