"""Runs in the worker: stand-ins for vLLM's CUDA kernels."""
