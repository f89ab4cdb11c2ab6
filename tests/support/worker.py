"""A worker that runs every bookkeeping kernel, and our fusion kernel, as a GPU would."""

from vllm.platforms import current_platform

if current_platform.is_cpu():
    from nolan_vllm.cpu.worker import InterpretedWorker as KernelWorker
    from nolan_vllm.method import kernel

    kernel.Fuser.with_torch = kernel.Fuser.with_triton
    kernel.BLOCK = 16_384  # the interpreter's time goes by the number of blocks
else:
    from vllm.v1.worker.gpu_worker import Worker as KernelWorker

__all__ = ["KernelWorker"]
