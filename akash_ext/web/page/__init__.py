"""The troubleshooting page: read-only HTML that loads nothing from elsewhere."""
