"""OpenAI's routes, on vLLM's handlers."""
