"""Compares the chain with the provider, and reports what keeps it from earning."""

from akash_ext_chain_watch.plugin import ChainWatch

__all__ = ["ChainWatch"]
