"""Loading plugins and calling them, so that one that misbehaves costs the others nothing."""
