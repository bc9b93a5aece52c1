"""A minimal Kubernetes API client, and the objects in which akash-ext stores its state."""
