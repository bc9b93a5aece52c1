"""The two listeners: one for the operator and one for tenants."""
