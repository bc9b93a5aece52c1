"""Reports why the provider does not bid, and when it gives up on a lease."""

from akash_ext_bid_watch.plugin import BidWatch

__all__ = ["BidWatch"]
