"""A platform that runs vLLM's official CUDA wheel, with its production runner, on a machine that has no GPU."""

import os
from importlib.metadata import entry_points

from nolan_vllm.cpu import quiet

# OpenMP reads this as torch is imported. Its threads would spin for milliseconds between kernels, which is many times
# slower beside one other busy program.
OPENMP = {"GOMP_SPINCOUNT": "10000"}
# The engine's process inherits these.
DEFAULT_ENVIRONMENT = OPENMP | {
    # Workers are on this machine, so their sockets need not listen on the network.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Binding threads wants a NUMA node for each worker.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # oneDNN and torch's wrapper each keep a kernel of about 600 KB for every batch size that they have seen.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}


def register() -> str | None:
    """The `vllm.platform_plugins` entry. A plugin beats even CUDA, so it stands back if any other platform is found."""
    from vllm.platforms import builtin_platform_plugins

    others = [entry for entry in entry_points(group="vllm.platform_plugins") if entry.module != __name__]
    if any(detect() for detect in builtin_platform_plugins.values()) or any(entry.load()() for entry in others):
        return None
    # vLLM keeps Triton on with no driver only when the list of visible devices is empty.
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    quiet.install()
    return "nolan_vllm.cpu.platform.TorchCpuPlatform"
