"""What the commands that talk to a running server share. It speaks only HTTP, and loads neither vLLM nor torch."""
