"""Pipelines, speculation and KV connectors, on a tiny LLaVA and a tiny Qwen3.5."""

from collections import Counter

import pytest
import torch
from scipy.stats import chi2_contingency
from vllm.config import KVTransferConfig
from vllm.sampling_params import StructuredOutputsParams

from tests.models.support.comparison import PLUS, assert_fused, passes_of
from tests.models.support.conversations import CONVERSATIONS
from tests.models.support.engine import Failure, counter, doctors_errors
from tests.models.support.families import FAMILIES
from tests.models.tiny import checkpoints

LLAVA = FAMILIES["llava"]


NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
MESSAGES = [CONVERSATIONS[each](LLAVA.size)[0] for each in LLAVA.prompts]
# With few tokens to choose from, a random model soon repeats itself, and drafts are both accepted and rejected.
FEW = {"structured_outputs": StructuredOutputsParams(regex="[abc ]{60}"), "ignore_eos": False}
CASES = [
    ({}, {"nolan_mode": ["floor", "icd", "off", "plus"]}),
    (FEW, {"nolan_mode": "floor", "gamma": 5}),
    (FEW | {"frequency_penalty": 0.2}, {"nolan_mode": ["base", "plus", "off", "floor"]}),
]


def drafts(engine):
    return [engine.run(counter, f"spec_decode_num_{kind}_tokens") for kind in ("draft", "accepted")]


def assert_exact(engine, checkpoint, **options):
    folder, reference = checkpoint("llava")
    engine.load(folder, **options)
    conversations = [*LLAVA.prompts] * 2
    answers = engine.chat([CONVERSATIONS[each](LLAVA.size)[0] for each in conversations], tokens=12, **PLUS)
    for conversation, answer in zip(conversations, answers, strict=True):
        assert_fused(answer, *passes_of(LLAVA, reference, conversation, answer))


@pytest.mark.parametrize(("split", "is_async"), [(1, False), (2, True)], ids=["alone", "with tensor parallelism"])
def test_a_pipeline(engine, checkpoint, split, is_async):
    if 0 < torch.cuda.device_count() < 2 * split:
        pytest.skip(f"needs {2 * split} GPUs, or none")
    layout = {"pipeline_parallel_size": 2, "tensor_parallel_size": split, "distributed_executor_backend": "mp"}
    assert_exact(engine, checkpoint, async_scheduling=is_async, **layout)


@pytest.mark.parametrize("method", ["draft_model", "eagle"])
def test_a_model_that_drafts(engine, checkpoint, tmp_path, method):
    drafter = checkpoints.drafter(tmp_path, checkpoint("llava")[1], is_eagle=method == "eagle")
    speculation = {"method": method, "model": drafter, "num_speculative_tokens": 2}
    assert_exact(engine, checkpoint, speculative_config=speculation, disable_log_stats=False)
    drafted, accepted = drafts(engine)
    assert drafted > accepted  # they draft blind, and NoLan pushes away from just that


def every_case(engine):
    return [answer for sampling, fields in CASES for answer in engine.chat(MESSAGES * 2, 40, sampling, **fields)]


def one_case(engine):
    """For linear attention, whose states vLLM's kernels copy slowly in Triton's interpreter."""
    return engine.chat(MESSAGES, 40, FEW, nolan_mode=["base", "floor"])


def assert_unchanged_by_drafts(engine, answers, ask=every_case):
    for found, expected in zip(ask(engine), answers, strict=True):
        assert (found.tokens, found.trace) == (expected.tokens, [pytest.approx(e, abs=2e-3) for e in expected.trace])
    drafted, accepted = drafts(engine)
    assert 0 < accepted < drafted


def endings(engine, seed, mode="base"):
    sampling = FEW | {"temperature": 1, "n": 300, "seed": seed}
    answers = engine.chat(MESSAGES[:1], 5, sampling, nolan_mode=mode, gamma=2, nolan_cutoff=0)
    return Counter(tuple(answer.tokens[-2:]) for answer in answers)


@pytest.fixture(scope="module")
def without_drafts(engine, checkpoint):
    engine.load(checkpoint("llava")[0], max_num_seqs=64, max_num_batched_tokens=512)
    return every_case(engine), endings(engine, 1000), endings(engine, 2000, "off")


@pytest.mark.parametrize("is_async", [False, True])
def test_ngram_drafts_change_no_token_and_no_figure_under_preemption(engine, checkpoint, without_drafts, is_async):
    starved = {"num_gpu_blocks_override": 26, "block_size": 16, "max_model_len": 224, "enable_prefix_caching": False}
    options = {"speculative_config": NGRAM, "async_scheduling": is_async, "disable_log_stats": False}
    engine.load(checkpoint("llava")[0], **starved, **options)
    assert_unchanged_by_drafts(engine, without_drafts[0])
    assert engine.run(counter, "num_preemptions") > 0
    if is_async:
        with pytest.raises(Failure, match="--no-async-scheduling"):
            engine.chat(MESSAGES, nolan_mode="m3id")


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs 2 GPUs, or none")
def test_drafts_in_a_pipeline_change_no_token_and_no_figure(engine, checkpoint, without_drafts):
    layout = {"pipeline_parallel_size": 2, "distributed_executor_backend": "mp", "async_scheduling": True}
    engine.load(checkpoint("llava")[0], speculative_config=NGRAM, disable_log_stats=False, **layout)
    assert_unchanged_by_drafts(engine, without_drafts[0])


@pytest.fixture(scope="module")
def linear_attention_without_drafts(engine, checkpoint):
    engine.load(checkpoint("qwen3_5")[0])
    return one_case(engine)


@pytest.mark.parametrize("speculation", [NGRAM, {"method": "mtp", "num_speculative_tokens": 2}], ids=["ngram", "mtp"])
def test_linear_attention_rolls_back_in_both_halves(engine, checkpoint, linear_attention_without_drafts, speculation):
    engine.load(checkpoint("qwen3_5")[0], speculative_config=speculation, disable_log_stats=False)
    assert_unchanged_by_drafts(engine, linear_attention_without_drafts, one_case)


def test_sampled_tokens_keep_their_distribution(engine, checkpoint, without_drafts):
    engine.load(checkpoint("llava")[0], speculative_config=NGRAM, max_num_seqs=64, max_num_batched_tokens=512)
    ours, (_, fused, plain) = endings(engine, 0), without_drafts

    def chance(other):
        common = [key for key, count in (ours + other).items() if count >= 10]
        return chi2_contingency([[side[key] for key in common] for side in (ours, other)]).pvalue

    assert chance(fused) > 0.01 > chance(plain)


@pytest.mark.parametrize("options", [{}, {"speculative_config": NGRAM}], ids=["plain", "with drafts"])
def test_the_doctor_passes_a_sound_engine(engine, checkpoint, options):
    engine.load(checkpoint("llava")[0], **options)
    assert max(engine.run(doctors_errors).values()) < 2e-3


def test_one_engine_decodes_from_what_another_prefilled(engine, checkpoint, tmp_path):
    def options(role):
        extra = {"shared_storage_path": str(tmp_path)}
        config = KVTransferConfig("ExampleConnector", kv_role=role, kv_connector_extra_config=extra)
        # The example connector stores a prompt in the step in which it starts.
        return {"kv_transfer_config": config, "enable_prefix_caching": False, "max_num_batched_tokens": 512}

    engine.load(checkpoint("llava")[0], **options("kv_producer"))
    engine.chat(MESSAGES, tokens=1, **PLUS)
    assert_exact(engine, checkpoint, **options("kv_consumer"), disable_log_stats=False)
    assert engine.run(counter, "external_prefix_cache_hits") >= 4 * 32
