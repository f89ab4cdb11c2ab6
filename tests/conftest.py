"""Servers take half a minute to start, so most tests share one, whose model has tiny random weights."""

import os

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 4)))  # before torch reads it

# On a GPU: look for one without starting CUDA, which a later fork would break, and keep float32 from becoming TF32.
os.environ.update(PYTORCH_NVML_BASED_CUDA_CHECK="1", TRITON_F32_DEFAULT="ieee", NVIDIA_TF32_OVERRIDE="0")

import pytest
import torch
from hypothesis import settings

from benchmarks.support.server import Server
from nolan_server.cli.serve import DEFAULT_MODEL

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# The references run in float32 with one tile an image. These are the defaults without a GPU.
LIKE_THE_REFERENCE = ("--dtype", "float32", "--mm-processor-kwargs", '{"do_image_splitting": false}')
MANY_SERVERS = ("test_tokens.py", "test_launch.py", "test_fleet.py")
# Servers that start together would count each other's memory.
SMALL_ON_A_GPU = ("--gpu-memory-utilization", "0.1", "--kv-cache-memory-bytes", "2G") * torch.cuda.is_available()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file stays on one worker. Those that start several servers share one, to bound memory, and go first."""
    items.sort(key=lambda item: item.path.name not in MANY_SERVERS)
    for item in items:
        group = "default" if "default" in item.fixturenames else item.path.name
        item.add_marker(pytest.mark.xdist_group("servers" if item.path.name in MANY_SERVERS else group))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("lora") and torch.cuda.is_available():
        pytest.skip("needs LoRA in float32")


def start(model, *flags, **options):
    return Server(model, *LIKE_THE_REFERENCE, *SMALL_ON_A_GPU, *flags, **options)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support.tiny import save_model

    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_lora(tmp_path_factory):
    from tests.support.tiny import save_lora

    folder = tmp_path_factory.mktemp("lora")
    return folder, save_lora(folder)


@pytest.fixture(scope="session")
def tiny(tiny_model, tiny_lora):
    """The tiny model under `nolan serve`, with a LoRA adapter named `adapter` and a tool parser."""
    tools = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
    lora = ("--enable-lora", "--max-lora-rank", "8", "--lora-modules", f"adapter={tiny_lora[0]}")
    lora *= not torch.cuda.is_available()  # vLLM's LoRA kernels for a GPU refuse float32
    with start(tiny_model, *tools, *lora) as server:
        yield server


@pytest.fixture(scope="session")
def default():
    """`nolan serve` as a new user starts it."""
    with Server(DEFAULT_MODEL, *SMALL_ON_A_GPU) as server:
        yield server


@pytest.fixture(scope="session")
def tiny_reference(tiny_model):
    from benchmarks.support.two_pass import TwoPass

    return TwoPass(tiny_model, do_image_splitting=False)
