"""Reports when a node, the provider or its inventory operator is down."""

from akash_ext_outages.plugin import Outages

__all__ = ["Outages"]
