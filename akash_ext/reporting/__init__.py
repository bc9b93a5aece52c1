"""GPU-hours, failed cards and the daily digest."""
