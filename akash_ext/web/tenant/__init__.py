"""The tenants' listener and its token authentication."""
