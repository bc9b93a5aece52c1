"""What a plugin sees: facts, findings, hook specifications and helpers."""
