"""Runs in the engine process: it makes each prior, and keeps it in step with its primary."""

from nolan_vllm.scheduler.scheduler import PairScheduler

__all__ = ["PairScheduler"]
