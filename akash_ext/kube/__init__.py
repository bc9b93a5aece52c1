"""The Kubernetes API server in raw bytes, and our own objects on it."""
