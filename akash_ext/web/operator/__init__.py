"""The operator's listener: the page, health, metrics and the bid screen."""
