"""Where facts come from, and the one place that holds them all."""
