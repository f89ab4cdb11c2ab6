"""The routes that replace or add to vLLM's. Each file has one API."""
