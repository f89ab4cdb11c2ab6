"""A model with Mistral's tokenizer, which renders prompts and reads images by its own code."""

from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from PIL import Image

from benchmarks.support.photos import photo, question
from benchmarks.support.server import Server
from tests.conftest import SMALL_ON_A_GPU
from tests.models.support.comparison import PLUS, assert_fused
from tests.models.support.conversations import QUESTION, image, several
from tests.models.support.engine import Answer, doctors_errors
from tests.models.tiny.pixtral import pixtral
from tests.server.media.test_guard import about
from tests.support.chat import ask, refusal

SIZE = (64, 48)
PICTURE, TEXT = image(SIZE)[0], [{"role": "user", "content": QUESTION}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixtral")
    return folder, pixtral(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    photo("coffee").resize(SIZE).save(folder / "coffee.png")
    Image.new("1", (20_000, 10_000)).save(folder / "huge.png")
    return folder


@pytest.fixture(scope="module")
def server(model, folder):
    sources = ("--nolan-allow-hosts", "127.0.0.1", "--allowed-local-media-path", str(folder))
    with Server(str(model[0]), "--dtype", "float32", *sources, *SMALL_ON_A_GPU) as server:
        yield server


def assert_exact(reference, answer, primary, prior):
    assert_fused(answer, *(reference.logprobs(reference.inputs(each), answer.tokens) for each in (primary, prior)))


def test_offline_tokens_and_trace_equal_two_passes_of_transformers(engine, model):
    engine.load(model[0])
    (answer,) = engine.chat([PICTURE], **PLUS)
    assert answer.prior == model[1].inputs(TEXT)["input_ids"][0].tolist()
    assert_exact(model[1], answer, PICTURE, TEXT)
    assert max(engine.run(doctors_errors).values()) < 2e-3


def test_so_do_the_servers_over_several_turns(server, model):
    messages, _ = several(SIZE)
    prior = [messages[0], {"role": "user", "content": "Compare."}, messages[2], {"role": "user", "content": ""}]
    choice = ask(server, messages, **PLUS, max_tokens=24, ignore_eos=True, nolan_trace=True)
    assert_exact(model[1], Answer([], None, choice["tokens"], choice["trace"]), messages, prior)


def test_a_url_is_fetched_once_for_both_prompts_and_the_check(server, folder):
    seen = []

    class Files(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            seen.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *given: Files(*given, directory=folder)) as site:
        Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        choice = ask(server, about(f"http://127.0.0.1:{site.server_port}/coffee.png"), nolan_check="flag")
        site.shutdown()
    assert seen == ["/coffee.png"] and choice["nolan"]["check"] == "flag"


def test_a_local_file_is_read_like_any_image_and_has_the_same_limit(server, folder):
    inline = question((folder / "coffee.png").read_bytes())
    del inline[0]["content"][1]
    assert ask(server, about((folder / "coffee.png").as_uri())) == ask(server, inline)
    assert "over 120 megapixels" in refusal(server, about((folder / "huge.png").as_uri()))["message"]
