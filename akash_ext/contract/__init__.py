"""What plugins and the host say to each other: hooks, findings and requests."""
