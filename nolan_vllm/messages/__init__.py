"""What crosses processes: a sequence's role on the way in, and a token's statistics on the way out."""
