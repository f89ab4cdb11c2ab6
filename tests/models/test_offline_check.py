from benchmarks.support.photos import photo, question
from nolan_server.cli.serve import DEFAULT_MODEL
from tests.models.support.engine import checked
from tests.support.chat import LEADING


def test_each_conversation_of_a_batch_gets_the_check_that_it_asked_for(engine):
    engine.load(DEFAULT_MODEL, max_num_batched_tokens=512)
    conversations = [question(photo("coffee"), LEADING)] * 3
    (plain, nothing), (flagged, flags), (fixed, edits) = engine.run(checked, conversations, ["off", "flag", "fix"])
    assert flagged == plain and "objects" not in nothing
    assert [plain[each["start"] : each["end"]] for each in flags["objects"] if not each["supported"]] == ["farm"]
    assert "cup" in fixed and "farm" not in fixed and "farm" in edits["removed"][0]["text"]
