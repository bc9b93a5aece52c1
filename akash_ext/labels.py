"""Names of what akash-ext writes to the cluster, and of the provider's labels that it reads."""

# The inventory operator strips every node label that starts with `akash.network`.
PREFIX = "akash-ext.io/"
ROLE = PREFIX + "role"
"""A label on every object that we create. `cleanup` finds them by it."""
HOLD = PREFIX + "hold"
"""The node annotation that records our cordon or taint, and the key of that taint."""
RECOUNT = PREFIX + "recount"
"""A node resource that exists from when we delete dead pods until the inventory is recounted."""
TOUCH = PREFIX + "touch"
"""A node annotation that we set and remove, so that the inventory operator sees a change."""
FAULT_CONDITION = "AkashExtFault"
FIELD_MANAGER = "akash-ext"

AKASH = "akash.network"
SERVICE = "akash.network/manifest-service"
LEASE_ID = "akash.network/lease.id."
