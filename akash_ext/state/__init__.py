"""What outlives the process, kept in Kubernetes objects in our own namespace."""
