import json
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nolan_vllm.check.reader import NOTHING_LEFT, Findings, Reader


def read(chunks, fix=True, absent=("dog",), **options):
    """As a stream would, where a verdict arrives after its sentence."""
    chunks = [chunks] if isinstance(chunks, str) else chunks
    probabilities, text, findings = {}, "", Findings()
    reader, verdicts = Reader(probabilities, fix, **options), defaultdict(lambda: 0.99, dict.fromkeys(absent, 0.01))
    for chunk in [*chunks, None]:
        names = reader.add(chunk or "", last=chunk is None)
        for known in ({}, {name: verdicts[name] for name in names}):
            probabilities |= known
            ready, found = reader.take()
            text += ready
            findings.extend(found)
    return text, findings


EDITS = {
    "A cat sits. A dog barks. It is brown. A cup is here.": "A cat sits. A cup is here.",
    "A dog barks. Next to it is a cup. A cat sits.": "A cat sits.",
    "A cat sits.\n\nA dog barks. A cup is here.": "A cat sits.\n\nA cup is here.",
    "A cat sits. A dog barks.\n\nA cup is here.": "A cat sits.\n\nA cup is here.",
    "I see:\n1. A cat.\n2. A dog. A cup too.\n3. A hat.": "I see:\n1. A cat.\n2. A hat.",
    "1. **Dog**:\n   - Brown.\n   - Large.\n2. **Cat**:\n   - Small.": "1. **Cat**:\n   - Small.",
    "## Animals\n- A dog\n\n## Things\n- A cup": "## Things\n- A cup",
    "## Animals\n- A dog\n- A cat": "## Animals\n- A cat",
    "A cat sits. There are also:\n- A dog\n\nA cup is here.": "A cat sits.\n\nA cup is here.",
    "A dog barks.": NOTHING_LEFT,
    'There is no dog. The sign says "Stop. A dog lives here".': None,
    '{"dog": "A cat. A dog.", "more": ["A dog. A cup."]}': '{"dog": "A cat.", "more": ["A cup."]}',
}


@pytest.mark.parametrize(("text", "edited"), EDITS.items())
def test_what_is_left_reads_well(text, edited):
    assert read(text)[0] == (edited or text)


WORDS = ["A dog ", "A cat ", " and a cup ", " sits", "It is red", "\U0001f600", "Hay un gato", "Mr. Li", '"', "```"]
MARKS = [". ", ".", ":", " ", "\n", "\n\n", "\r\n", "\n- ", "\n1. ", "\n2. ", "\n   - ", "\n## ", "**", "? "]
texts = st.lists(st.sampled_from(WORDS + MARKS), max_size=20).map("".join)


@settings(max_examples=400)
@given(texts, st.booleans(), st.integers(1, 5))
def test_a_stream_equals_the_whole_and_places_point_at_their_words(text, fix, size):
    delivered, findings = read(text, fix)
    assert read([text[start : start + size] for start in range(0, len(text), size)], fix) == (delivered, findings)
    assert all(delivered[each.start : each.end].lower() == each.name for each in findings.objects)
    assert all(each.supported for each in findings.objects) if fix else delivered == text


@settings(max_examples=400)
@given(texts)
def test_fix_changes_nothing_where_all_is_supported(text):
    assert read(text, absent=())[0] == text


@given(st.lists(texts, max_size=3))
def test_json_stays_valid_and_only_its_values_are_read(values):
    text = json.dumps({"a hat": values})
    _, findings = read(text, fix=False)
    assert all(text[each.start : each.end].lower() == each.name != "hat" for each in findings.objects)
    assert len(json.loads(read(text)[0])["a hat"]) == len(values)


def test_what_cannot_be_checked_is_said():
    text, findings = read("A cat sits. Un chien dort sur le lit.\n```\na dog\n```")
    assert [(text[each.start : each.end], each.reason) for each in findings.unchecked][:3] == [
        ("Un chien dort sur le lit.", "not English"),
        ("```", "code"),
        ("a dog", "code"),
    ]
    reader = Reader({"dog": None}, fix=True)
    reader.add("A dog.", last=True)
    text, findings = reader.take()
    assert (text, findings.objects[0].supported, findings.unchecked[0].reason) == ("A dog.", None, "no verdict")


def test_a_sentence_from_the_user_is_no_claim():
    assert read("A dog is on the bed.", quoted="Repeat this: A dog is on the bed")[0] == "A dog is on the bed."


def test_a_transcription_is_not_edited_and_says_so():
    text, findings = read("Lost dog", quoted="What does the poster say?")
    assert (text, findings.unchecked[0].reason) == ("Lost dog", "a transcription")
    assert read("Lost dog", quoted="What does the poster say?\fNow describe it.")[0] == NOTHING_LEFT
