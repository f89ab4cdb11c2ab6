"""Getting answers from the server, and keeping them."""
