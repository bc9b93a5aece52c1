"""Releases the capacity of dropped reservations, and screens orders before the provider bids."""

from akash_ext_reservation_release.plugin import ReservationRelease

__all__ = ["ReservationRelease"]
