"""`nolan batch`: many requests, one file of answers."""
