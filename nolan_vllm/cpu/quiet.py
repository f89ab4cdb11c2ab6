"""Start-up messages that are about GPUs or about vLLM's own CPU build, and would only mislead here."""

import logging
import re
import warnings

BY_LOGGER = {
    "vllm.v1.worker.cpu_worker": "not found in LD_PRELOAD|set_num_threads",
    "vllm.platforms.cpu": "Reset SSM cache",
    "vllm.utils.numa_utils": "NUMA binding unavailable",
    "vllm.utils.torch_utils": "Reducing Torch threads",
    "vllm.config.vllm": "Cudagraph mode|Inductor compilation was disabled",
    "vllm.config.kernel": "Final IR op priority",
    "vllm.config.model": "Falling back to torch.float32",
    "vllm.config.scheduler": "custom scheduler class nolan_vllm",
    "torch.utils.cpp_extension": "No CUDA runtime",
}


def install() -> None:
    for name, pattern in BY_LOGGER.items():
        logging.getLogger(name).addFilter(lambda record, pattern=pattern: not re.search(pattern, record.getMessage()))  # type: ignore[misc]
    warnings.filterwarnings("ignore", "`torch.distributed.reduce_op` is deprecated")
