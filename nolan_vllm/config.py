"""What an engine must be started with, and without. Every part of NoLan checks the same list."""

from vllm import envs
from vllm.config import VllmConfig

from nolan_vllm.errors import SetupError

SCHEDULER = "nolan_vllm.scheduler.PairScheduler"
WORKER_EXTENSION = "nolan_vllm.runner.WorkerExtension"
ROUTES_PLUGIN = "nolan"
OFFLINE = "nolan_offline"  # in `additional_config`: this engine has no routes


def missing_parts(config: VllmConfig) -> list[str]:
    offline = isinstance(config.additional_config, dict) and OFFLINE in config.additional_config
    parts = {
        f"the scheduler (--scheduler-cls {SCHEDULER})": config.scheduler_config.scheduler_cls == SCHEDULER,
        f"the runner hook (--worker-extension-cls {WORKER_EXTENSION})": (
            config.parallel_config.worker_extension_cls == WORKER_EXTENSION
        ),
        f"the routes (name {ROUTES_PLUGIN} in VLLM_PLUGINS, and set VLLM_USE_RUST_FRONTEND=0)": offline
        or (ROUTES_PLUGIN in (envs.VLLM_PLUGINS or ()) and not envs.VLLM_USE_RUST_FRONTEND),
    }
    return [part for part, present in parts.items() if not present]


def refused_options(config: VllmConfig) -> list[str]:
    parallel, scheduler, model = config.parallel_config, config.scheduler_config, config.model_config
    options = {
        "over two pipeline stages, or two with speculation, without --async-scheduling: a token could be used early": (
            parallel.pipeline_parallel_size > (1 if config.speculative_config else 2) and not scheduler.async_scheduling
        ),
        "context parallelism (--decode-context-parallel-size)": parallel.decode_context_parallel_size > 1,
        "context parallelism (--prefill-context-parallel-size)": parallel.prefill_context_parallel_size > 1,
        "batch-sharded sampling (--enable-batch-sharded-sampling)": parallel.enable_batch_sharded_sampling,
        "encoder cache connectors (--ec-transfer-config)": config.ec_transfer_config is not None,
        "--cache-aware-admission-window, which would separate a pair": scheduler.cache_aware_admission_window,
        "--enable-prefill-hold, which would take a waiting prior for a decode": scheduler.enable_prefill_hold,
        "--return-sampling-mask, whose channel carries NoLan's statistics": model.return_sampling_mask,
        "--max-num-seqs under 2, as a pair takes two": scheduler.max_num_seqs < 2,
        "--max-num-active-seqs under 2, as a pair takes two": scheduler.max_num_active_seqs == 1,
        "encoder-decoder models": model.is_encoder_decoder,
        "diffusion models": model.is_diffusion,
        "pooling models": model.runner_type != "generate",
    }
    if speculation := config.speculative_config:
        inexact = speculation.rejection_sample_method in ("synthetic", "fly")
        options |= {
            f"rejection_sample_method {speculation.rejection_sample_method}, which changes the tokens": inexact,
            "enable_adaptive_verification, which would give a pair's halves different drafts": (
                speculation.enable_adaptive_verification
            ),
        }
    return [option for option, is_set in options.items() if is_set]


def check_setup(config: VllmConfig) -> None:
    if missing := missing_parts(config):
        raise SetupError(f"NoLan cannot start without {' and '.join(missing)}. `nolan serve` sets them all.")
    if refused := refused_options(config):
        raise SetupError(f"NoLan cannot run with {' or '.join(refused)}.")
