"""The tenants' listener, and the tokens that it takes."""
