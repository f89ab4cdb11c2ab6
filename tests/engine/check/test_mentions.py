import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nolan_vllm.check.mentions import is_english, mentions

CLAIMS = {
    "An accordion, a stapler and a llama sit on the dog bed.": ["accordion", "stapler", "llama", "bed"],
    "A man rides a horse past the bathroom sink and a TV.": ["man", "horse", "sink", "tv"],
    "She wears glasses and holds a smartphone and an orange.": ["glasses", "smartphone", "orange"],
    "**Dining Table**: It has two knives and some kites.": ["dining table", "knife", "kite"],
    "An orange and white cat is hanging on, facing the left side of the image.": ["cat"],
    "No, there is a cat.": ["cat"],
    "The man's hat isn't red.": ["man", "hat"],
    "The man is not wearing a hat.": ["man"],
    "There is no dog, cat or bird, but a fire hydrant stands near the table.": ["fire hydrant", "table"],
    "A dog is not visible.": [],
    "I don't see a dog.": [],
    "Is that a giraffe?": [],
    "The cloud looks like a rabbit.": ["cloud"],
    "The puppy is as small as a teacup.": ["puppy"],
    'A jar says "Hot dogs" in red.': ["jar"],
    "The girl is called Violet Baker.": ["girl"],
    "A walnut leans against a traffic light.": ["walnut", "traffic light"],
    "violin": ["violin"],
}


@pytest.mark.parametrize(("sentence", "names"), CLAIMS.items())
def test_what_a_sentence_claims(sentence, names):
    assert [each.name for each in mentions(sentence)] == names and is_english(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "Un chat est assis sur une table.",
        "Ein Hund liegt auf dem Sofa.",
        "Hay un gato en la mesa.",
        "Un gatto dorme sul divano.",
        "Er staat een auto in de straat.",
        "\u4e00\u53ea\u732b\u3002",
        "\u041a\u043e\u0442 \u0441\u043f\u0438\u0442.",
    ],
)
def test_other_languages_are_not_taken_for_english(sentence):
    assert not is_english(sentence)


PIECES = ["a ", "the ", "dog", "fire ", "hydrant", "<image>", "<|im_end|>", "[INST]", "'s", "-", " ", "\u0130", "_"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_a_name_can_never_be_a_special_token_and_lies_inside_its_sentence(sentence):
    for name, start, end in mentions(sentence):
        assert not re.search(r"[<>\[\]|_]", name) and 0 <= start < end <= len(sentence)
