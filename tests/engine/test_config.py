from copy import copy

import pytest

from nolan_vllm.config import check_setup
from nolan_vllm.errors import SetupError
from tests.support.simulator import base_config


@pytest.mark.parametrize(
    ("part", "name", "value", "named"),
    [
        ("scheduler_config", "scheduler_cls", None, "--scheduler-cls"),
        ("parallel_config", "worker_extension_cls", "", "--worker-extension-cls"),
        (None, "additional_config", {}, "VLLM_PLUGINS"),
        ("parallel_config", "decode_context_parallel_size", 2, "--decode-context-parallel-size"),
        ("parallel_config", "prefill_context_parallel_size", 2, "--prefill-context-parallel-size"),
        ("parallel_config", "enable_batch_sharded_sampling", True, "--enable-batch-sharded-sampling"),
        ("speculative_config", "rejection_sample_method", "fly", "fly"),
        ("speculative_config", "enable_adaptive_verification", True, "enable_adaptive_verification"),
        ("model_config", "return_sampling_mask", True, "--return-sampling-mask"),
        ("scheduler_config", "enable_prefill_hold", True, "--enable-prefill-hold"),
        ("scheduler_config", "cache_aware_admission_window", 4, "--cache-aware-admission-window"),
        ("scheduler_config", "max_num_seqs", 1, "--max-num-seqs"),
    ],
)
def test_a_missing_part_or_a_refused_option_is_named(part, name, value, named):
    config = target = copy(base_config(speculates=True))
    check_setup(config)
    if part:
        setattr(config, part, target := copy(getattr(config, part)))
    assert name in vars(target)
    setattr(target, name, value)
    with pytest.raises(SetupError, match=named):
        check_setup(config)


@pytest.mark.parametrize(("speculates", "stages"), [(False, 3), (True, 2)])
def test_a_pipeline_may_need_async_scheduling(speculates, stages):
    config = copy(base_config(speculates))
    config.parallel_config, config.scheduler_config = copy(config.parallel_config), copy(config.scheduler_config)
    config.parallel_config.pipeline_parallel_size, config.scheduler_config.async_scheduling = stages, True
    check_setup(config)
    config.scheduler_config.async_scheduling = False
    with pytest.raises(SetupError, match="--async-scheduling"):
        check_setup(config)
