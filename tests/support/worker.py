"""A worker that runs every bookkeeping kernel, and our fusion kernel, as a GPU would."""

from vllm.platforms import current_platform

if current_platform.is_cpu():
    from nolan_vllm.cpu.worker import InterpretedWorker as KernelWorker
    from nolan_vllm.method.kernel import Fuser

    Fuser.with_torch = Fuser.with_triton
else:
    from vllm.v1.worker.gpu_worker import Worker as KernelWorker

__all__ = ["KernelWorker"]
