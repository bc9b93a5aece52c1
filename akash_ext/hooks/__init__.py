"""Loading and calling plugins, so that a plugin that fails does not affect the others."""
