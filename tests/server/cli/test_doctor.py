import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.support.server import SMOL
from tests.conftest import SMALL_ON_A_GPU


def test_it_catches_a_broken_pair(tiny_model):
    command = [Path(sys.executable).with_name("nolan"), "doctor", tiny_model, *SMALL_ON_A_GPU]
    command += ["--worker-cls", "tests.support.broken_worker.Worker"]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": "."}, stdout=subprocess.PIPE, text=True)
    report = {line[:13].strip(): line[13:] for line in run.stdout.splitlines()}
    assert run.returncode == 1 and report["Result"].startswith("MISMATCH") and "broken_worker" in report["Options"]
    assert "<image>" in report["Primary"] and "<image>" not in report["Prior"]


@pytest.mark.gpu
def test_pairs_are_exact_under_a_gpus_defaults_and_never_wait_for_it():
    """That is bfloat16, FlashAttention and CUDA graphs together."""
    command = [Path(sys.executable).with_name("nolan"), "doctor", SMOL, *SMALL_ON_A_GPU]
    assert subprocess.run(command, env=os.environ | {"VLLM_GPU_SYNC_CHECK": "error"}).returncode == 0
