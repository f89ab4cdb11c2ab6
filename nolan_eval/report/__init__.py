"""The results, for a terminal and as a page."""
