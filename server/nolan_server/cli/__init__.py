"""The `nolan` command."""
