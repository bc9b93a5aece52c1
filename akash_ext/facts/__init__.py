"""What the sources saw, as frozen values. Facts describe; only plugins judge."""
