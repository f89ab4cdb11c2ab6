import json

from benchmarks.support.photos import photo
from nolan_eval.scores.flagging import flagging
from nolan_eval.tasks import Verdict
from tests.support.chat import LEADING


def said(*probabilities):
    return [Verdict(name="thing", probability=each, supported=each > 0.4) for each in probabilities]


def test_the_figures_of_a_small_case():
    # Of the six pairs of an invented and a real object, three are in the right order, and one is a tie.
    images = [[(True, said(0.9, 0.1)), (False, said(0.3)), (False, said(0.8))], [(True, []), (False, [])]]
    found = flagging("arm", images)
    assert (found.objects, found.invented) == (5, 2)
    assert (found.auroc.value, found.precision.value, found.recall.value) == (round(3.5 / 6, 6), 50, 50)


def test_the_command_runs_fix_beside_plain_answers_cut_to_its_length(default, nolan_eval, tmp_path):
    photo("coffee").save(tmp_path / "a.png")
    photo("chelsea").save(tmp_path / "b.png")
    (tmp_path / "objects.json").write_text(json.dumps({"a.png": ["cup", "spoon"], "b.png": ["cat", "farm"]}))
    arguments = ["--images", ".", "--objects", "objects.json", "--prompt", LEADING, "--max-tokens", 40, "--check"]
    first, again = (nolan_eval("chair", *arguments, "--greedy-only", "--url", default.url) for _ in range(2))
    answers = {name: answer["text"] for name, answer in first.results["items"][0]["answers"].items()}
    assert "farm" in answers["floor 0.8 greedy"] and "farm" not in answers["floor 0.8 greedy, fix"]
    assert len(answers["plain greedy, cut"].split()) <= len(answers["floor 0.8 greedy, fix"].split())
    assert first.results["flagging"][0]["recall"]["value"] > 0 and again.results == first.results
