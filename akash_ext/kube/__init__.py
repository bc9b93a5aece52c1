"""Talking to the Kubernetes API server in raw bytes."""
