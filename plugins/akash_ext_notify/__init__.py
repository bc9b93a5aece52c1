"""Alerts through apprise: one message when an incident opens, escalates or ends."""

from akash_ext_notify.plugin import Notify

__all__ = ["Notify"]
