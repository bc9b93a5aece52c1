"""The loop: facts to hooks, findings to the tracker, requests to the guard."""
