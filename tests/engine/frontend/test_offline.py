import pytest
import torch
from vllm import SamplingParams

from benchmarks.support.photos import CAPTION, photo, question
from nolan_vllm.errors import Refusal
from tests.support import reference

IMAGE = photo("rocket").resize((96, 64))
GREEDY = SamplingParams(temperature=0, max_tokens=10)


@pytest.fixture(scope="module")
def llm(tiny_model):
    from nolan_vllm import LLM

    small = {"gpu_memory_utilization": 0.2} if torch.cuda.is_available() else {}
    llm = LLM(
        tiny_model,
        dtype="float32",
        num_gpu_blocks_override=66,
        block_size=16,
        mm_processor_kwargs={"do_image_splitting": False},
        **small,
    )
    yield llm
    llm.llm_engine.engine_core.shutdown()


def test_a_batch_of_mixed_modes_equals_the_loop(llm, tiny_reference):
    pillow = [{"role": "user", "content": [{"image_pil": IMAGE}, {"type": "text", "text": CAPTION}]}]
    modes = ["plus", "base", "off"]
    results = llm.chat([pillow, question(IMAGE), pillow], GREEDY, nolan_mode=modes, nolan_trace=[True, False, False])
    for mode, result in zip(modes, results, strict=True):
        (output,) = result.outputs
        rule = (output.nolan.mode, output.nolan.gamma, output.nolan.cutoff)
        assert rule[0] == mode and [output.token_ids] == tiny_reference.generate([IMAGE], [CAPTION], 10, *rule)
    (traced,) = results[0].outputs
    passes = reference.logits(tiny_reference, reference.asked(CAPTION), [IMAGE], traced.token_ids)
    reference.check_trace(traced.nolan.model_dump()["tokens"], traced.token_ids, *passes)
    assert results[1].outputs[0].nolan.tokens is None


def test_it_validates_as_the_server_does_and_the_same_image_then_works(llm):
    messages = question(photo("coins").resize((96, 64)))
    with pytest.raises(Refusal, match="gamma must be between 0 and 10, got -1"):
        llm.chat(messages, GREEDY, gamma=-1)
    with pytest.raises(Exception, match="logit_bias"):
        llm.chat(messages, SamplingParams(logit_bias={10**8: 1}))
    assert llm.chat(messages, GREEDY, nolan_mode="base")[0].outputs[0].finish_reason == "length"


def test_a_pair_too_long_for_the_pool_raises(llm):
    with pytest.raises(Refusal, match="conversation 1"):
        llm.chat([question(IMAGE), question(IMAGE, "word " * 700)], GREEDY)


def test_generate_serves_text_and_refuses_an_image(llm):
    assert llm.generate("Hello", GREEDY)[0].outputs[0].token_ids
    with pytest.raises(Refusal, match="cannot apply NoLan"):
        llm.generate({"prompt": "<image>What?", "multi_modal_data": {"image": IMAGE}}, GREEDY)
