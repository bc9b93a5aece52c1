"""Our cordons and taints. They are a desired state, so they have their own reconciler."""
