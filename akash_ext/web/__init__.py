"""The two HTTP listeners: one for the admin and one for tenants."""
