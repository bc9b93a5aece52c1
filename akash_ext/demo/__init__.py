"""The five incidents as timelines of facts, replayed through the real loop and plugins."""
