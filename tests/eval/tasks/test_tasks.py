"""Each scorer, on cases worked out from its paper's definition."""

import json
import shutil
from pathlib import Path

import pytest

from nolan_client.errors import Problem
from nolan_eval.inputs.vocabulary import Vocabulary
from nolan_eval.tasks import Question, chair, mme, pope, questions, transcription

SYNONYMS = """person, man, woman, baby, passenger, child
dog, puppy
hot dog
bear
teddy bear
bus
car
train
toilet
chair, seat
knife
mouse
wine glass
oven, stove, stove top oven
motorcycle,  motor bike
"""


def asking(answer):
    return Question(part="part", image=Path("a.png"), prompt="?", truth=(answer,))


def values(run, part=None):
    score = run.results["scores"][0]
    return {name: each["value"] for name, each in (score["parts"][part] if part else score["overall"]).items()}


@pytest.fixture
def synonyms(tmp_path):
    (tmp_path / "synonyms.txt").write_text(SYNONYMS)
    return tmp_path / "synonyms.txt"


def test_pope_scores_a_confusion_matrix(scripted, nolan_eval, images):
    # 3 true and 1 false "yes", 2 true and 2 false "no", and an unclear answer under each label.
    said = {"yes": ["Yes", "yes.", "Yes, it is", "No", "no", "Snow"], "no": ["Yes", "No.", "It is not", ""]}
    cases = [(label, text) for label, texts in said.items() for text in texts]
    rows = [{"image": f"{i % 3}.png", "text": str(i), "label": label} for i, (label, _) in enumerate(cases)]
    Path("coco_pope_random.json").write_text("\n".join(map(json.dumps, rows)))
    scripted.script = lambda request: cases[int(request.prompt[0])][1]
    run = nolan_eval("pope", "coco_pope_random.json", "--url", scripted.url)
    expected = {"accuracy": 50, "precision": 75, "recall": 50, "F1": 60, "yes rate": 40, "unclear": 20}
    assert values(run) == expected


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("**YES**", "yes"),
        ("Yes, but no cat", "yes"),
        ("There is no dog", "no"),
        ("Eyes", "unclear"),
        ("Snow", "unclear"),
    ],
)
def test_pope_reads_whole_words(text, reading):
    assert pope.judge(asking("yes"), text).reading == reading


@pytest.fixture
def mme_folder(images):
    for subtask in mme.SUBTASKS:
        folder = images / "MME" / subtask
        texts, pictures = (folder / "questions_answers_YN", folder / "images") if subtask == "color" else (folder,) * 2
        texts.mkdir(parents=True)
        pictures.mkdir(exist_ok=True)
        for index in range(2):
            shutil.copy(images / f"{index}.png", pictures)
            (texts / f"{index}.txt").write_text(f"{subtask} {index} a\tYes\n{subtask} {index} b\tNo\n")
    return images / "MME"


def test_mme_adds_accuracy_and_accuracy_plus_over_its_subtasks(scripted, nolan_eval, mme_folder):
    odd = {"count 0 a": "No", "position 0 a": "No", "position 1 b": "Yes", "color 0 a": "Well, yes", "color 0 b": "Yes"}
    scripted.script = lambda request: odd.get(request.prompt, " Yes." if request.prompt.endswith("a") else "No, it")
    run = nolan_eval("mme", mme_folder, "--url", scripted.url)
    assert [values(run, subtask)["score"] for subtask in mme.SUBTASKS] == [100 + 100, 75 + 50, 50 + 0, 50 + 50]
    assert values(run)["score"] == 475


def test_mme_names_each_fault(mme_folder):
    (mme_folder / "count/0.png").unlink()
    (mme_folder / "count/1.txt").write_text("One?\tYes\n")
    (mme_folder / "position/1.txt").write_text("One?\tYes\nTwo? No\n")
    shutil.rmtree(mme_folder / "color")
    with pytest.raises(Problem, match=r"(?s)no image named 0.*found 1.*1.txt, line 2.*no questions in .*color"):
        mme.load(mme_folder, "", None)


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("Two Women, a man's puppies and children.", ["person", "person", "dog", "person"]),
        ("Hot dogs, a dog and teddy bears", ["hot dog", "dog", "teddy bear"]),
        ("A baby bear, a baby animal and a baby", ["bear", "person"]),
        ("A passenger train on train tracks", ["train"]),
        ("The toilet seat is up. The seat is white.", ["toilet"]),
        ("A seat", ["chair"]),
        ("Buses, knives, mice and wine glasses", ["bus", "knife", "mouse", "wine glass"]),
        ("A stove top oven and a motor bike", ["oven", "motorcycle"]),
        ("Nobody cares for the busy, dog-eared carpet", []),
    ],
)
def test_chair_finds_objects(synonyms, caption, objects):
    assert Vocabulary.read(synonyms).objects(caption) == objects


PLAIN = {"0.png": ["dog", "car"], "1.png": ["bus"]}, {"0.png": ["A man walks."], "1.png": []}
LISTED = {"images": [{"id": 7, "file_name": "0.png"}, {"id": 9, "file_name": "1.png"}]}
COCO = (
    LISTED
    | {"categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "car"}, {"id": 5, "name": "bus"}]}
    | {"annotations": [{"image_id": image, "category_id": kind} for image, kind in ((7, 1), (7, 1), (7, 2), (9, 5))]},
    LISTED | {"annotations": [{"image_id": 7, "caption": "A man walks."}]},
)


@pytest.mark.parametrize("files", [PLAIN, COCO], ids=["plain", "coco"])
def test_chair_counts_mentions_captions_and_recall(scripted, nolan_eval, images, synonyms, files):
    for name, data in zip(("objects", "captions"), files, strict=True):
        Path(name).write_text(json.dumps(data))
    # The truths are {dog, car, person} and {bus}. Of 5 mentions, the 2 of a bear are invented.
    captions = iter(["A woman, a dog, a bear and another bear"] * 5 + ["A red bus"] * 5)
    scripted.script = lambda request: next(captions)
    inputs = ("--images", images, "--objects", "objects", "--captions", "captions", "--synonyms", synonyms)
    run = nolan_eval("chair", *inputs, "--url", scripted.url, "--concurrency", 1)
    assert values(run) == {"CHAIRi": 40, "CHAIRs": 50, "recall": 75, "length": 6}
    assert [each["control"] for each in run.results["comparisons"] if each["arm"] == "plus 0.8 sampled"] == [
        "plain sampling",
        "cutoff 0.1 alone",
    ]


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"0.png": ["yeti"]}, "'yeti' is not in"),
        ({"9.png": []}, "no image at"),
        (COCO[1], "expected COCO"),
        ([1], "expected COCO"),
    ],
)
def test_chair_names_a_fault(images, synonyms, objects, message):
    (images / "objects").write_text(json.dumps(objects))
    with pytest.raises(Problem, match=message):
        chair.load(images, images / "objects", None, synonyms, "Describe.", 9)


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("red", "It is Red.", "Bored"),
        ("2", "Two cats", "2.5"),
        ("10", "10.0", "1"),
        ("5", "5kg", "-5"),
        ("1,200", "1200", "1.2"),
        ("12,5", "€12.50", "125"),
        ("a stop sign", "The stop sign", "A sign to stop"),
        ("A", "(A)", "B is a cat"),
        ("红色", "它是红色的", "蓝色"),
        ("no", "There is not", "Yes, no doubt"),
        ("yes", "True.", "False."),
        ("yes", "Y", "N"),
        ("no", "N.", "N/A"),
        ("2026-03-14", "It is dated 14/03/2026.", "15/03/2026"),
        ("14.03.2026", "March 14th, 2026", "14 April 2026"),
        ("2026-03-04", "04/03/2026", "2026-04-03"),
        ("03/04/2026", "03/04/2026", "04/03/2026"),
    ],
)
def test_a_short_answer_must_appear_as_whole_words(answer, right, wrong):
    assert [questions.judge(asking(answer), text).faults for text in (right, wrong)] == [0, 1]


def test_own_questions_get_the_metrics_that_suit_their_answers(scripted, nolan_eval, images):
    def run(*answers):
        Path("q.csv").write_text("image,question,answer\n" + "".join(f".\\0.png,Well?,{each}\n" for each in answers))
        return nolan_eval("questions", "q.csv", "--url", scripted.url)

    assert values(run("TRUE", "No"))["precision"] == 50
    assert values(run("Y", "red", "2", "no")) == {"accuracy": 25}
    assert "could be a count or a label" in run(1, 0).err


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [("100", "About 105.", "105.1"), ("-2", "-2.1", "2"), ("0", "0.0", "0.01"), ("40%", "41 percent", "10, 20 or 41")],
)
def test_a_number_may_be_off_by_the_tolerance(answer, right, wrong):
    assert [questions.judge(asking(answer), text, 0.05).faults for text in (right, wrong)] == [0, 1]


@pytest.mark.parametrize(
    ("text", "accuracy"),
    [("<think>Yes? Hm.</think>No.", 0), ("No? Hm.\n</think>\n\nYes.", 100), ("<think>Yes, I think that", 0)],
)
def test_thinking_is_not_read_as_the_answer(scripted, nolan_eval, images, text, accuracy):
    Path("q.csv").write_text("image,question,answer\n0.png,A cat?,yes\n")
    scripted.script = lambda request: text
    assert values(nolan_eval("questions", "q.csv", "--url", scripted.url))["accuracy"] == accuracy


@pytest.mark.parametrize(
    ("truth", "text", "errors"),
    [
        ("Grüße aus\nMünchen", " Grüße aus München.", 0),
        ("Crème", "Cre\u0300me", 0),
        ("für Sie", "fur sie", 2),
        ("Apple 1.00\nApple 1.00", "Apple 1.00", 2),
        ("禁止停车", "禁止行车", 1),
    ],
)
def test_transcription_counts_wrong_missing_and_added_words(truth, text, errors):
    assert transcription.judge(asking(truth), text).faults == errors


def test_transcription_needs_no_question_and_may_be_greedy_alone(scripted, nolan_eval, images):
    Path("t.csv").write_text('image,answer\n0.png,"Mind the\nstep"\n1.png,Mind the gap now please\n')
    scripted.script = lambda request: "Mind the step."
    run = nolan_eval("transcription", "t.csv", "--url", scripted.url, "--greedy-only")
    assert values(run) == {"word error rate": 37.5, "exact": 50}
    assert [(request.prompt, request.temperature) for request in scripted.requests] == [(transcription.PROMPT, 0)] * 4


def test_extraction_scores_each_field_under_the_schema(scripted, nolan_eval, images):
    kinds = {"date": "string", "total": "number", "paid": "boolean", "items": "array"}
    schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in kinds.items()}}
    Path("schema.json").write_text(json.dumps(schema))
    truth = {"date": "2026-03-14", "total": 100, "paid": True, "items": ["Tea", "Cake"]}
    replies = [
        json.dumps({"date": "14/03/2026", "total": 101.0, "paid": True, "items": ["tea", "Cake"]}),
        json.dumps({"date": "2026-03-15", "total": 10, "paid": True, "items": ["Tea"]}),
        json.dumps(truth | {"paid": 1}),
        '{"paid": true   ',
    ]
    rows = [{"image": f"{index}.png", "question": str(index), "answer": truth} for index in range(4)]
    Path("e.jsonl").write_text("\n".join(map(json.dumps, rows)))
    scripted.script = lambda request: replies[int(request.prompt)]
    run = nolan_eval("extraction", "e.jsonl", "--schema", "schema.json", "--tolerance", 0.05, "--url", scripted.url)
    assert values(run) == {"fields right": 35, "all right": 25, "valid JSON": 50}
    assert run.results["items"][1]["answers"]["plain greedy"]["reading"] == "wrong: date, total, items.1"
    assert all(request.response_format["json_schema"]["schema"] == schema for request in scripted.requests)
    Path("e.jsonl").write_text('{"image": "0.png", "answer": "100"}')
    assert "line 1: the answer must be a JSON" in nolan_eval("extraction", "e.jsonl", "--schema", "schema.json").err
    assert "expected a JSON schema" in nolan_eval("extraction", "e.jsonl", "--schema", "e.jsonl").err


def test_captions_need_no_word_list(scripted, nolan_eval, images):
    Path("objects").write_text(
        json.dumps({"0.png": ["Fork lift", "person"], "1.png": ["pallets"], "2.png": ["pallet"]})
    )
    scripted.script = lambda request: "A man drives a fork lift past two pallets and a wall."
    run = nolan_eval("chair", "--images", images, "--objects", "objects", "--url", scripted.url)
    assert [item["answers"]["plain greedy"]["reading"] for item in run.results["items"]] == [
        "invents pallet",
        *["invents fork lift, person"] * 2,
    ]
