import json
import shutil
import signal
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from threading import Event

import pytest
from PIL import Image

from benchmarks.support.server import free_port
from nolan_client.connection import data_url

SAMPLES = Path(__file__).with_name("version-1")


def truthful(request):
    return "Yes." if "cat" in request.prompt else "No."


def by_arm(results):
    return {score["arm"]: score for score in results["scores"]}


def test_a_real_server_gives_each_arm_the_answer_that_a_direct_request_gets(tiny, nolan_eval, questions):
    run = nolan_eval("pope", questions, "--url", tiny.url, "--limit", 1, "--modes", "plus")
    assert run.status == 0
    arms = ["plain greedy", "plus 0.8 greedy", "plain sampling", "cutoff 0.1 alone", "plus 0.8 sampled"]
    assert list(run.results["arms"]) == arms
    item = run.results["items"][0]
    picture = item["question"]["image"]
    content = [
        {"type": "image_url", "image_url": {"url": data_url(Path(picture).read_bytes(), picture)}},
        {"type": "text", "text": "Is there a cat? Answer yes or no."},
    ]
    direct = [
        tiny.client.chat.completions.create(
            model=f"{tiny.model}:{mode}", messages=[{"role": "user", "content": content}], temperature=0, max_tokens=6
        )
        .choices[0]
        .message.content
        for mode in ("off", "plus")
    ]
    assert [item["answers"][arm]["text"] for arm in arms[:2]] == direct
    assert direct[0] != direct[1]


def test_a_real_server_names_a_bad_mode_and_a_broken_image_is_not_scored(tiny, nolan_eval, questions):
    run = nolan_eval("pope", questions, "--url", tiny.url, "--modes", "plsu")
    assert (run.status, run.results) == (2, None)
    assert "nolan_mode must be one of" in run.err
    questions.write_text("image,question,answer\n0.png,A cat?,yes\npets.csv,A cat?,yes\n")
    run = nolan_eval("pope", questions, "--url", tiny.url, "--retries", 0, "--max-tokens", 1)
    assert run.status == 1
    assert {(score["images"], score["failed"]) for score in run.results["scores"]} == {(1, 1)}


def test_a_sweep_recommends_the_gamma_that_helps(scripted, nolan_eval, questions):
    answers = {1: truthful, 2: lambda request: "Perhaps"}
    scripted.script = lambda request: answers.get(vars(request).get("gamma"), lambda _: "Yes")(request)
    run = nolan_eval("pope", questions, "--url", scripted.url, "--gammas", 2, 0.5, 1, "--decoding", "greedy")
    assert {each["arm"]: each["verdict"] for each in run.results["comparisons"]} == {
        "plus 0.5 greedy": "cannot tell",
        "plus 1 greedy": "helps",
        "plus 2 greedy": "harms",
        "cutoff 0.1 alone": "cannot tell",
    }
    assert "serve with --nolan-mode plus --nolan-gamma 1 --nolan-cutoff 0.1" in run.out
    assert "+50.0 [+50.0, +50.0]" in run.out


def test_the_controls_decode_plainly_and_a_question_s_arms_share_a_seed(scripted, nolan_eval, questions):
    nolan_eval("pope", questions, "--url", scripted.url, "--limit", 1, "--suffix", "One word.")
    cat, dog = (
        [vars(r) for r in scripted.requests if r.prompt == f"Is there a {x}? One word."] for x in ("cat", "dog")
    )
    assert {(r["nolan_mode"], r["temperature"], r.get("min_p"), r.get("nolan_cutoff")) for r in cat} == {
        ("off", 0, None, None),
        ("off", 1, 0, None),
        ("off", 1, 0.1, None),
        ("plus", 0, None, 0.1),
        ("plus", 1, 0, 0.1),
    }
    [cat_seed], [dog_seed] = ({r["seed"] for r in each if r["temperature"]} for each in (cat, dog))
    assert cat_seed != dog_seed


def test_a_shared_question_is_sent_once_and_an_image_s_requests_go_together(scripted, nolan_eval, questions):
    twin = questions.with_name("twin.csv")
    twin.write_bytes(questions.read_bytes())
    run = nolan_eval("pope", questions, twin, "--url", scripted.url, "--concurrency", 1)
    assert (len(run.results["items"]), len(scripted.requests)) == (32, 16 * 5)
    assert len(list(groupby(request.image for request in scripted.requests))) == 8


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        ([], 0),
        (["--modes", "plus", "base"], 4 * 2),
        (["--limit", 3], 2 * 5),
        (["--seed", 1], 4 * 3),
        (["--suffix", "Well?"], 4 * 5),
        (["--max-tokens", 9], 4 * 5),
    ],
)
def test_a_second_run_sends_only_what_is_new(scripted, nolan_eval, questions, flags, sent):
    command = ("pope", questions, "--url", scripted.url, "--limit", 2)
    nolan_eval(*command)
    scripted.requests.clear()
    assert nolan_eval(*command, *flags).status == 0
    assert len(scripted.requests) == sent


def test_stored_answers_are_not_reused_for_another_default_or_picture(scripted, nolan_eval, questions):
    nolan_eval("pope", questions, "--url", scripted.url)
    scripted.requests.clear()
    scripted.gamma = 0.5
    Image.new("RGB", (9, 9)).save(questions.with_name("0.png"))
    nolan_eval("pope", questions, "--url", scripted.url)
    assert len(scripted.requests) == 16 * 2 + 2 * 3


def test_stored_answers_are_reused_only_under_their_own_fingerprint(scripted, nolan_eval, questions):
    sent = []
    for scripted.fingerprint in ("old", "old", "new", "old"):
        nolan_eval("pope", questions, "--url", scripted.url, "--limit", 1)
        sent.append(len(scripted.requests))
    assert sent == [10, 10, 20, 20]
    scripted.script = lambda request: setattr(scripted, "fingerprint", "newer") or "Yes"
    assert "changed during the run" in nolan_eval("pope", questions, "--url", scripted.url).err


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_loses_no_answer(scripted, nolan_eval, questions, stop, status):
    reached, released = Event(), Event()

    def script(request):
        if len(scripted.requests) == 31:
            reached.set()
            released.wait()
        return truthful(request)

    scripted.script = script
    command = ["pope", str(questions), "--url", scripted.url, "--concurrency", "1"]
    # A job in a shell's background starts with SIGINT ignored.
    start = "import signal as s, nolan_server.cli.main as c; s.signal(s.SIGINT, s.default_int_handler); c.main()"
    with subprocess.Popen([sys.executable, "-c", start, "eval", *command]) as process:
        assert reached.wait(120)
        process.send_signal(stop)
        assert process.wait(120) == status
    released.set()
    with Path("nolan-eval/answers.jsonl").open("a") as journal:
        journal.write('{"key": "cut sho')
    for _ in range(2):
        run = nolan_eval(*command)
        assert len(scripted.requests) == 80 + 1
    assert {score["overall"]["accuracy"]["value"] for score in run.results["scores"]} == {100}


def test_a_busy_server_is_tried_again(scripted, nolan_eval, questions):
    scripted.script = lambda request: 503 if scripted.requests.count(request) < 3 else "Yes"
    assert nolan_eval("pope", questions, "--url", scripted.url, "--limit", 1).status == 0
    assert len(scripted.requests) == 10 * 3


@pytest.mark.parametrize(("fault", "reason"), [(400, "HTTP 400"), (500, "HTTP 500"), (None, "ended with 'abort'")])
def test_a_failed_request_is_reported_not_scored_and_sent_again(scripted, nolan_eval, questions, fault, reason):
    scripted.script = lambda request: fault if len(scripted.requests) == 2 else truthful(request)
    command = ("pope", questions, "--url", scripted.url, "--concurrency", 1, "--retries", 0)
    run = nolan_eval(*command)
    score = by_arm(run.results)["plus 0.8 greedy"]
    assert (run.status, score["failed"], score["images"], score["overall"]["accuracy"]["value"]) == (1, 1, 7, 100)
    assert [each["images"] for each in run.results["comparisons"]] == [7, 8, 8, 8, 8]
    assert reason in run.out
    assert "\x1b" not in run.out
    assert (nolan_eval(*command).status, len(scripted.requests)) == (0, 81)


def test_a_run_gives_up_on_a_server_that_keeps_failing(scripted, nolan_eval, questions):
    scripted.script = lambda request: 500
    run = nolan_eval("pope", questions, "--url", scripted.url, "--concurrency", 1, "--retries", 0)
    assert (run.status, len(scripted.requests)) == (1, 10)
    assert {score["overall"]["accuracy"]["value"] for score in run.results["scores"]} == {None}
    assert "not sent" in run.out


@pytest.mark.parametrize(
    ("server", "flags", "message"),
    [
        ({"key": "secret"}, [], "Set VLLM_API_KEY"),
        ({"is_ours": False}, [], "not `nolan serve`"),
        ({"mode": "off"}, [], "name a mode with --modes"),
        ({}, ["--model", "model:plus"], "--model must be one of model, got"),
        ({}, ["--limit", 0], "must be at least 1"),
        ({}, ["--url", "127.0.0.1:port"], "--url"),
    ],
)
def test_a_wrong_setup_is_named(scripted, nolan_eval, questions, server, flags, message):
    vars(scripted).update(server)
    run = nolan_eval("pope", questions, "--url", scripted.url, *flags)
    assert (run.status, scripted.requests) == (2, [])
    assert message in run.err


def test_the_key_comes_from_the_environment(scripted, nolan_eval, questions, monkeypatch):
    scripted.key = "secret"
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    assert nolan_eval("pope", questions, "--url", f"{scripted.url}/v1/", "--limit", 1).status == 0


def test_bad_input_is_named_before_the_server_is_reached(nolan_eval, questions):
    nowhere = ("--url", f"127.0.0.1:{free_port()}")
    assert "no server answers" in nolan_eval("pope", questions, *nowhere).err
    questions.write_text("image,question,answer\n0.png,A cat?,yes\n9.png,A cat?,no\n1.png,A cat?,yse\n2.png,,no\n")
    run = nolan_eval("pope", questions, *nowhere)
    assert run.status == 2
    for fault in ("line 3: no image at", "line 4: the answer must be yes or no, got 'yse'", "line 5: no question"):
        assert fault in run.err


def test_the_page_shows_changed_answers_as_text_and_loads_nothing(scripted, nolan_eval, questions):
    scripted.script = lambda request: "Yes" if request.nolan_mode == "off" else "No <script>alert(1)</script>"
    nolan_eval("pope", questions, "--url", scripted.url, "--limit", 2)
    page = Path("nolan-eval/pope.html").read_text()
    for shown in ("No &lt;script&gt;alert(1)", "2 better", "2 worse", "<rect", "url(data:image/jpeg;base64,"):
        assert shown in page
    for absent in ("<script", "src=", "href=", "://"):
        assert absent not in page


def test_version_1_files_still_open(scripted, nolan_eval, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "nolan-eval")
    report = nolan_eval("report", "nolan-eval/pope.json")
    assert report.status == 0
    assert "plus 0.8 greedy plain greedy cannot tell +100.0" in " ".join(report.out.split())
    assert "1 better" in Path("nolan-eval/pope.html").read_text()
    resumed = nolan_eval("pope", "nolan-eval/questions.csv", "--url", scripted.url, "--decoding", "greedy")
    assert (scripted.requests, resumed.out) == ([], report.out)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "has format version 2"), ({"format": "x"}, "is not a"), ({"arms": 3}, "is damaged at arms")],
)
def test_another_kind_of_results_file_is_named(nolan_eval, change, message):
    Path("other.json").write_text(json.dumps(json.loads((SAMPLES / "pope.json").read_bytes()) | change))
    run = nolan_eval("report", "other.json")
    assert run.status == 2
    assert message in run.err


def test_the_command_needs_only_http():
    check = "import sys, nolan_eval.cli; sys.exit(sorted({'vllm', 'torch', 'nolan_vllm'} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", check], check=True)
