"""The troubleshooting page: read-only documents that need nothing else."""
