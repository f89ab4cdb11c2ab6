"""The Q-Former reads the question, so one image has as many encodings as it has questions."""

import pytest

from tests.models.support.comparison import PLUS, assert_fused, passes
from tests.models.support.conversations import image
from tests.models.support.engine import Failure

SIZE = (56, 56)


@pytest.fixture(scope="module")
def reference(engine, checkpoint):
    folder, reference = checkpoint("instructblip")
    engine.load(folder)
    return reference


@pytest.mark.parametrize("uuid", [{}, {"uuid": "one-id"}], ids=["by_content", "by_uuid"])
def test_no_cache_gives_one_question_the_encoding_of_another(engine, reference, uuid):
    # They differ only after the first block, which holds the image.
    texts = [f"In this photograph, {end}" for end in ("who is it?", "what is the flag?", "is it day?")]
    conversations = [image(SIZE, text)[0] for text in texts]
    for messages in conversations:
        messages[0]["content"][0].update(uuid)
    answers = engine.chat(conversations[:1], **PLUS) + engine.chat(conversations[1:], **PLUS)
    for text, answer in zip(texts, answers, strict=True):
        assert_fused(answer, *passes(reference, text, text, image(SIZE)[1], answer))


def test_the_q_former_reads_the_end_of_a_question_that_is_too_long_for_it(engine, reference):
    text = "Look with care. " * 8 + "Who is it?"
    messages, media = image(SIZE, text)
    (answer,) = engine.chat([messages], **PLUS)
    inputs = reference.inputs(text, **media)
    whole = inputs["qformer_input_ids"]
    inputs |= {"qformer_input_ids": whole[:, [0, *range(-63, 0)]], "qformer_attention_mask": None}
    assert_fused(answer, *(reference.logprobs(each, answer.tokens) for each in (inputs, reference.inputs(text))))


def test_a_second_image_is_refused(engine, reference):
    with pytest.raises(Failure, match="At most 1 image"):
        engine.chat([image(SIZE)[0] * 2], **PLUS)
