import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.support.server import SMOL
from tests.conftest import SMALL_ON_A_GPU


def test_it_passes_a_sound_engine_and_catches_a_broken_pair(tiny_model):
    command = [Path(sys.executable).with_name("nolan"), "doctor", tiny_model, *SMALL_ON_A_GPU]
    runs = [
        subprocess.Popen([*command, *flags], env=os.environ | {"PYTHONPATH": "."}, stdout=subprocess.PIPE, text=True)
        for flags in ((), ("--worker-cls", "tests.support.broken_worker.Worker"))
    ]
    sound, broken = ({line[:13].strip(): line[13:] for line in run.communicate()[0].splitlines()} for run in runs)
    assert [run.returncode for run in runs] == [0, 1]
    assert sound["Result"].startswith("OK") and broken["Result"].startswith("MISMATCH")
    assert "<image>" in sound["Primary"] and "<image>" not in sound["Prior"] and "broken_worker" in broken["Options"]


@pytest.mark.gpu
def test_pairs_are_exact_under_a_gpus_defaults_and_never_wait_for_it():
    """That is bfloat16, FlashAttention and CUDA graphs together."""
    command = [Path(sys.executable).with_name("nolan"), "doctor", SMOL, *SMALL_ON_A_GPU]
    assert subprocess.run(command, env=os.environ | {"VLLM_GPU_SYNC_CHECK": "error"}).returncode == 0
