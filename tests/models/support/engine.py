"""The real engine, for one model after another, in a child process that imports vLLM once."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from unittest.mock import patch

import pytest
import torch

# Steps are short, so that prompts and images are read in chunks, and pairs overlap at different stages.
OPTIONS = {"dtype": "float32", "max_model_len": 1024, "max_num_batched_tokens": 40, "max_num_seqs": 8}
ON_A_GPU = {"gpu_memory_utilization": 0.2, "enforce_eager": True}
TOKENS = 24

on_a_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="about the CPU platform")
_llm = None


@dataclass
class Answer:
    prompt: list[int]
    prior: list[int] | None  # as the scheduler got it
    tokens: list[int]
    trace: list[dict]


class Engine:
    """What the child raises is raised here, as a `Failure` that starts with the name of its type."""

    def __init__(self):
        self.child = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_prepare)

    def run(self, function, *args):
        return self.child.submit(_reported, function, *args).result()

    def load(self, model, **options):
        self.run(load, str(model), options)

    def chat(self, conversations, tokens=TOKENS, sampling=None, **fields):
        return self.run(_chat, conversations, {"max_tokens": tokens, **(sampling or {})}, fields)

    def close(self):
        self.run(_unload)
        self.child.shutdown()


class Failure(Exception):
    pass


def _reported(function, *args):
    try:
        return function(*args)
    except Exception as error:  # vLLM's own errors do not survive pickling
        raise Failure(f"{type(error).__name__}: {error}") from error


def _prepare():
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm.model_executor.models import registry

    # vLLM would start a process to inspect each architecture, which takes longer than the family's tests.
    registry._run_in_subprocess = lambda function: function()
    if not torch.cuda.is_available():
        # Most of an engine's start is collections that look for GPU memory to free.
        gc.collect = lambda generation=2: 0
        gc.disable()


def _unload():
    from vllm.distributed import cleanup_dist_env_and_memory

    global _llm
    if hasattr(_llm, "llm_engine"):
        _llm.llm_engine.engine_core.shutdown()
    _llm = None
    cleanup_dist_env_and_memory()


def load(model, options):
    from nolan_vllm import LLM

    global _llm
    _unload()
    # In two steps, so that an engine whose probe fails is shut down before the next one starts.
    _llm = LLM.__new__(LLM)
    _llm.__init__(model, **OPTIONS | (ON_A_GPU if torch.cuda.is_available() else {}) | options)


def kv_groups():
    return [type(group).__name__ for group in _llm.llm_engine.engine_core.engine_core.scheduler.kv_groups]


def counter(name):
    return sum(metric.value for metric in _llm.get_metrics() if metric.name == f"vllm:{name}")


def remove_the_llama_loop():
    """How many decoders had it. They go back to vLLM's modules."""
    (model,) = _llm.apply_model(lambda model: model)
    return sum(bool(vars(each).pop("forward", None)) for each in model.modules() if type(each).__name__ == "LlamaModel")


def doctors_errors():
    from nolan_server.cli.proof import largest_errors

    return largest_errors(_llm)


def checked(conversations, checks):
    from vllm import SamplingParams

    results = _llm.chat(conversations, SamplingParams(temperature=0, max_tokens=40), nolan_check=checks)
    return [(output.text, output.nolan.model_dump()) for result in results for output in result.outputs]


def _chat(conversations, sampling, fields):
    from vllm import SamplingParams

    from nolan_vllm.messages.roles import role_of

    params = SamplingParams(**{"temperature": 0, "seed": 5, "ignore_eos": True} | sampling)
    core = _llm.llm_engine.engine_core
    with patch.object(core, "add_request", wraps=core.add_request) as sent:
        results = _llm.chat(conversations, params, use_tqdm=False, nolan_trace=True, **fields)
    priors = [getattr(role_of(call.args[0].sampling_params), "prior_prompt", None) for call in sent.call_args_list]
    return [
        Answer(result.prompt_token_ids, prior, list(output.token_ids), output.nolan.model_dump()["tokens"])
        for result, prior in zip(results, priors[:: params.n], strict=True)
        for output in result.outputs
    ]
