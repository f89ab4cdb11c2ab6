"""The platform's settings, and defaults that suit a laptop. Every default yields to its vLLM flag."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch
from vllm.platforms.cpu import CpuPlatform

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.utils.argparse_utils import FlexibleArgumentParser

GIB = 1 << 30
MAX_MODEL_LEN = 8192
BLOCK_SIZE = 16
START_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"
POOL_TOKENS = 32_768
ENCODER_CACHE_TOKENS = 16_384
# These families size a video by its pixels, and the encoder's time grows with them.
VIDEO_SIZES: dict[str, Any] = {name: {"max_pixels": 512 * 512} for name in ("qwen2_vl", "qwen2_5_vl")}
VIDEO_SIZES["qwen3_vl"] = {"size": {"shortest_edge": 64 * 64, "longest_edge": 512 * 512}}


class TorchCpuPlatform(CpuPlatform):
    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        # This decides `--dtype auto` alone. Most processors emulate bfloat16, slowly.
        return [torch.float32]

    @classmethod
    def import_kernels(cls) -> None:
        """The CUDA wheel has no CPU kernels."""

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """The stock ones shrink blocks for a Triton compiler. The interpreter wants few, large blocks."""

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: Any, attn_selector_config: Any, num_heads: int | None = None
    ) -> str:
        if attn_selector_config.use_mla or attn_selector_config.use_sparse:
            raise NotImplementedError("latent and sparse attention need a GPU")
        return "nolan_vllm.cpu.kernels.attention.Backend"

    @classmethod
    def opaque_attention_op(cls) -> bool:
        # `torch.compile` needs attention wrapped in an operator, and eager calls are faster without.
        from vllm.config import CompilationMode, get_current_vllm_config

        return get_current_vllm_config().compilation_config.mode != CompilationMode.NONE

    @classmethod
    def check_max_model_len(cls, max_model_len: int) -> int:
        return min(max_model_len, MAX_MODEL_LEN)

    @classmethod
    def pre_register_and_update(cls, parser: "FlexibleArgumentParser | None" = None) -> None:
        import_module("nolan_vllm.cpu.int8")
        # With no device to overlap with, async scheduling only holds each token back by a step.
        if parser:
            parser.set_defaults(async_scheduling=False)

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: "VllmConfig") -> None:
        from vllm.config import CompilationMode
        from vllm.config.vllm import is_runtime_default

        compilation, model = vllm_config.compilation_config, vllm_config.model_config
        compilation.custom_ops = ["none"]
        if is_runtime_default(compilation.mode):
            compilation.mode = CompilationMode.NONE  # compiling takes minutes, and a C++ compiler
        elif compilation.mode != CompilationMode.NONE and model is not None and model.quantization == "int8":
            raise ValueError("--quantization int8 cannot be compiled; leave --compilation-config out")
        vllm_config.kernel_config.enable_jit_warmup = False
        if model is not None and (media := model.multimodal_config):
            media.skip_mm_profiling = True  # the pool's size does not depend on it
            given = media.mm_processor_kwargs or {}
            if (size := VIDEO_SIZES.get(model.hf_config.model_type)) and not given.keys() & {"max_pixels", "size"}:
                media.mm_processor_kwargs = {"videos_kwargs": size} | given

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        parallel, scheduler, cache = vllm_config.parallel_config, vllm_config.scheduler_config, vllm_config.cache_config
        if parallel.worker_cls == "auto":
            parallel.worker_cls = "nolan_vllm.cpu.worker.Worker"
        # The stock platform forces sync scheduling, and a second, spawned process for the sake of its native kernels.
        kept = parallel.distributed_executor_backend, scheduler.async_scheduling, os.environ.get(START_METHOD, "spawn")
        super().check_and_update_config(vllm_config)
        parallel.distributed_executor_backend, scheduler.async_scheduling, os.environ[START_METHOD] = kept
        if vllm_config.model_config is not None and vllm_config.model_config.is_mm_prefix_lm:
            # As on CUDA: an image's tokens attend to its later ones, so they must all be in one step.
            scheduler.disable_chunked_mm_input = True
        # An image costs a CPU a second, and its embeddings next to nothing, so follow-up questions should find them.
        scheduler.encoder_cache_size = max(scheduler.encoder_cache_size or 0, ENCODER_CACHE_TOKENS)
        if cache.kv_cache_memory_bytes is None and vllm_config.model_config is not None:
            cache.kv_cache_memory_bytes = _pool_bytes(vllm_config)

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: "VllmConfig") -> None:
        # Small blocks share more of a short prompt through the prefix cache.
        if not vllm_config.cache_config.user_specified_block_size:
            vllm_config.cache_config.block_size = BLOCK_SIZE


def _pool_bytes(config: "VllmConfig") -> int:
    """Stock vLLM takes nearly all of the machine's memory. This is 2 GiB at most, or two whole contexts."""
    model, parallel = config.model_config, config.parallel_config
    heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
    token = 2 * heads * model.get_head_size() * model.dtype.itemsize  # type: ignore[union-attr]
    return max(min(POOL_TOKENS * token, 2 * GIB), 2 * (model.max_model_len + 2 * BLOCK_SIZE) * token)
