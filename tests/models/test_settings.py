"""The families under the engine settings that treat them differently."""

import shutil

import pytest

from benchmarks.support.two_pass import contrast
from tests.models.support.comparison import BASE, PLUS, assert_fused, assert_trace, passes_of
from tests.models.support.conversations import CONVERSATIONS
from tests.models.support.engine import Failure, counter, kv_groups, on_a_cpu, remove_the_llama_loop
from tests.models.support.families import DECODERS, FAMILIES

ROUNDING = 0.4  # nats: bfloat16 keeps 8 bits of a logit, and of all that leads to it


@pytest.mark.parametrize("name", ["qwen2_5_vl", "gemma3", "instructblip", "qwen_vl"])
def test_bfloat16_follows_the_float32_reference(engine, checkpoint, name):
    family, (folder, reference) = FAMILIES[name], checkpoint(name)
    engine.load(folder, dtype="bfloat16")
    (answer,) = engine.chat([CONVERSATIONS["image"](family.size)[0]], **BASE)
    m, u = passes_of(family, reference, "image", answer)
    assert_trace(answer, m, u, ROUNDING)
    fused, steps = contrast(m, u, *BASE.values()), range(len(m))
    assert (fused.amax(-1) - fused[steps, answer.tokens]).max() < ROUNDING
    assert answer.tokens != m.argmax(-1).tolist()


@pytest.mark.parametrize(
    ("name", "blocks", "groups"),
    [("gemma3", 32, {"FullAttentionManager", "SlidingWindowManager"}), ("qwen2_5_vl", 24, {"FullAttentionManager"})],
    ids=["gemma3", "qwen2_5_vl"],
)
def test_preempted_pairs_keep_their_windows_and_positions(engine, checkpoint, name, blocks, groups):
    family, (folder, reference) = FAMILIES[name], checkpoint(name)
    starved = {"num_gpu_blocks_override": blocks, "block_size": 16, "max_model_len": 192, "async_scheduling": True}
    engine.load(folder, **starved, enable_prefix_caching=False, disable_log_stats=False)
    conversations = [*family.prompts] * 2
    answers = engine.chat([CONVERSATIONS[each](family.size)[0] for each in conversations], **PLUS)
    assert set(engine.run(kv_groups)) == groups and engine.run(counter, "num_preemptions") > 0
    for conversation, answer in zip(conversations, answers, strict=True):
        assert_fused(answer, *passes_of(family, reference, conversation, answer))


@on_a_cpu
def test_8_bits_stay_near_float32_and_the_llama_loop_equals_vllms_modules(engine, checkpoint):
    family, (folder, reference) = FAMILIES["llava"], checkpoint("llava")
    engine.load(folder, quantization="int8", enable_prefix_caching=False)
    batch = [CONVERSATIONS[each](family.size)[0] for each in family.prompts]
    in_the_loop = engine.chat(batch, **PLUS)
    assert engine.run(remove_the_llama_loop) == 1
    for conversation, ours, stock in zip(family.prompts, in_the_loop, engine.chat(batch, **PLUS), strict=True):
        assert (ours.tokens, ours.trace) == (stock.tokens, [pytest.approx(each, abs=2e-3) for each in stock.trace])
        assert_trace(ours, *passes_of(family, reference, conversation, ours), ROUNDING)


@pytest.mark.parametrize("name", DECODERS)
def test_experts_and_linear_attention(engine, checkpoint, name):
    family, (folder, reference) = DECODERS[name], checkpoint(name)
    engine.load(folder)
    answers = engine.chat([CONVERSATIONS[each](family.size)[0] for each in family.prompts], tokens=12, **PLUS)
    for conversation, answer in zip(family.prompts, answers, strict=True):
        assert_fused(answer, *passes_of(family, reference, conversation, answer))


def test_vcd_is_refused_where_the_pixels_scale_is_unknown_and_harms_nothing(engine, checkpoint, tmp_path):
    shutil.copytree(checkpoint("internvl")[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "preprocessor_config.json").unlink()
    family = FAMILIES["internvl"]
    engine.load(tmp_path, **family.options)
    messages, _ = CONVERSATIONS["image"](family.size)
    with pytest.raises(Failure, match="refused conversation 0"):
        engine.chat([messages] * 2, **PLUS | {"nolan_mode": ["vcd", "plus"]})
    (answer,) = engine.chat([messages], **PLUS)
    assert_fused(answer, *passes_of(family, checkpoint("internvl")[1], "image", answer))
