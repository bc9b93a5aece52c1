"""Our cordons and taints. They are a state to hold, so they have a reconciler of their own."""
