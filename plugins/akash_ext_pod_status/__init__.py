"""Tells tenants why their pods died or cannot start."""

from akash_ext_pod_status.plugin import PodStatus

__all__ = ["PodStatus"]
