"""What Akash's own programs and scripts print."""
