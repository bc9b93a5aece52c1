"""Incidents, the text of their alerts, and the outbox that delivers them."""
