"""`config.toml`: its shape, its defaults and its errors."""
