"""Runs in each worker, beside the model: it fuses the logits of each pair."""

from nolan_vllm.runner.hooks import WorkerExtension

__all__ = ["WorkerExtension"]
