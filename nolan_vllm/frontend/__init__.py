"""Runs in the API process, or in a script: from a request to its two prompts, and back to a report."""
