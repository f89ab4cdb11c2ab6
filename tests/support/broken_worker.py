"""A worker whose priors get the wrong tokens, as a faulty kernel or hook might give them."""

from vllm.platforms import current_platform

from nolan_vllm.runner.twins import Twins

if current_platform.is_cpu():
    from nolan_vllm.cpu.worker import Worker
else:
    from vllm.v1.worker.gpu_worker import Worker

pass_on = Twins.pass_on
Twins.pass_on = lambda self, slots, tokens, *rest: pass_on(self, slots, tokens // 2, *rest)

__all__ = ["Worker"]
