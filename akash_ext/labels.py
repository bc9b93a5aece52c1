"""Names of what akash-ext writes to the cluster, and of the provider's labels that it reads."""

# The inventory operator strips every node label that starts with `akash.network`.
PREFIX = "akash-ext.io/"
ROLE = PREFIX + "role"
"""On every object that we create; `cleanup` finds them by it."""
HOLD = PREFIX + "hold"
"""The node annotation that records our cordon or taint, and the key of that taint."""
RECOUNT = PREFIX + "recount"
"""A node's resource from when we delete its dead pods until the operator has counted anew."""
TOUCH = PREFIX + "touch"
"""A node annotation that we set and remove at once, for the operator to see a change."""
FAULT_CONDITION = "AkashExtFault"
FIELD_MANAGER = "akash-ext"

AKASH = "akash.network"
SERVICE = "akash.network/manifest-service"
LEASE_ID = "akash.network/lease.id."
