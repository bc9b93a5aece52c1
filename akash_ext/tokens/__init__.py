"""Tenants' bearer tokens (AEP-64), verified without the chain."""
