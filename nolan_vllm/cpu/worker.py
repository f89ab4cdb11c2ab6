"""vLLM's CPU worker, with torch and numpy in the place of the native code that the CUDA wheel lacks."""

import os
from typing import Any

import torch

# First, as it patches torch's streams and pinned memory for every import after it.
from vllm.v1.worker.cpu_worker import CPUWorker

from nolan_vllm.cpu import experts, memory, recurrent
from nolan_vllm.cpu.kernels import bookkeeping, decode, layers, llama, sampling, speculation, token_lists

# vLLM looks these up whether or not it will call them. Only the first is called: it binds memory to a NUMA node.
_native = torch.library.Library("_C", "FRAGMENT")
_native.define("init_cpu_memory_env(int[] nodes) -> ()")
_native.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
for _name in ("gelu_new", "gelu_fast", "gelu_quick"):
    _native.define(f"{_name}(Tensor out, Tensor x) -> ()")


class InterpretedWorker(CPUWorker):
    """Leaves the runner's bookkeeping to the kernels that GPUs run, in Triton's interpreter. Slow, and faithful."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        memory.keep_freed()
        memory.keep_releasing()
        config = kwargs["vllm_config"]
        experts.install()
        recurrent.install()
        layers.install(not config.compilation_config.mode, config.model_config.quantization == "int8")
        sampling.install()
        # vLLM gives each data-parallel rank a NUMA node of its own, and most machines have one.
        config.parallel_config.assigned_physical_gpu_ids = None
        super().__init__(*args, **kwargs)
        if "OMP_NUM_THREADS" not in os.environ:
            workers = self.parallel_config.world_size * self.parallel_config.data_parallel_size
            torch.set_num_threads(max(1, torch.get_num_threads() // workers))

    def load_model(self, **kwargs: Any) -> None:
        decode.share_threads()
        super().load_model(**kwargs)
        # A connector moves each layer's cache from inside vLLM's attention.
        if not (self.vllm_config.compilation_config.mode or self.vllm_config.kv_transfer_config):
            llama.install(self.get_model())
        memory.release_freed()  # the weights as they were before packing

    def take_draft_token_ids(self) -> Any:
        """A GPU verifies blind guesses for free, and a CPU does not. So only n-grams that were found are offered."""
        # Under async scheduling a step's size is fixed before its drafts exist.
        if (drafts := super().take_draft_token_ids()) is not None and not self.scheduler_config.async_scheduling:
            found = vars(self.model_runner.speculator).get("found", {})
            for request_id, tokens in zip(drafts.req_ids, drafts.draft_token_ids, strict=True):
                del tokens[found.get(request_id, len(tokens)) :]
        return drafts

    def initialize_from_config(self, *args: Any, **kwargs: Any) -> None:
        super().initialize_from_config(*args, **kwargs)
        for cache in self.model_runner.kv_caches:
            if isinstance(cache, torch.Tensor):
                memory.release_zeros(cache.untyped_storage().data_ptr(), cache.untyped_storage().nbytes())


class Worker(InterpretedWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bookkeeping.install()
        token_lists.install()
        if kwargs["vllm_config"].speculative_config:
            speculation.install()
        super().__init__(*args, **kwargs)
