"""Turning bytes into facts. Live sources and saved files share these decoders."""
