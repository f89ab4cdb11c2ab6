"""Runs in the API process: the HTTP layer, and the `nolan` command that starts it."""
