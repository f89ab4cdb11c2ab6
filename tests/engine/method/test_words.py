import pytest
import torch
from vllm.tokenizers import get_tokenizer

from benchmarks.support.server import SMOL
from nolan_vllm.method.words import WordState, respelled, token_texts
from tests.models.tiny import vocabularies


@pytest.fixture(scope="module")
def tokenizer():
    return get_tokenizer(SMOL)


@pytest.fixture(scope="module")
def place(tokenizer):
    state = WordState(token_texts(tokenizer, 49_300), 2, torch.device("cpu"))

    def place(*texts):
        """Whether the upcoming word is questioned, and whether it is at an opening."""
        prompt, answer, upcoming = (tokenizer.encode(each, add_special_tokens=False) for each in texts)
        state.start(1, torch.tensor(respelled(tokenizer, prompt) + prompt))
        for token in answer:
            state.append(torch.tensor([1]), torch.tensor([token]))
        words = state.at(1, 49_280)
        return bool(words.begins[upcoming[0]] and not words.said[upcoming[0]]), bool(words.opening)

    return place


@pytest.mark.parametrize(
    ("answer", "upcoming"),
    [("", " Yes"), ("\n", "Yes"), (' {"dog": "', "Yes"), (' {"dog":', " true"), (" Hm.</think>", "No")],
)
def test_a_json_value_and_the_word_after_reasoning_are_treated_as_the_first_word(place, answer, upcoming):
    assert place("Is there a dog? Answer yes or no.\nAssistant:", answer, upcoming) == (True, True)


@pytest.mark.parametrize("answer", [" There is a", " A dog,"])
def test_a_new_word_inside_a_sentence_is_questioned(place, answer):
    assert place("What is here?", answer, " cat") == (True, False)


@pytest.mark.parametrize(
    ("answer", "upcoming"),
    [
        (" schlie\u00df", "en"),
        (" AB-", "cd"),
        ("", " Gabriel"),
        (" Apple 1.00\n", "Apple"),
        (" It costs ", "4"),
        (" true", "\n"),
        ("", "<tool_call>"),
        (" Done", "<end_of_utterance>"),
    ],
)
def test_nothing_else_is(place, answer, upcoming):
    assert not place('Its title is "Gabriel".', answer, upcoming)[0]


def test_a_token_keeps_its_space_where_the_tokenizer_drops_a_first_one():
    llama = vocabularies.llama()
    llama.max_token_id = len(llama) - 1
    tokens, texts = llama.encode("What is this", add_special_tokens=False), token_texts(llama, len(llama))
    assert "".join(texts[token] for token in tokens) == " What is this" != llama.decode(tokens)
