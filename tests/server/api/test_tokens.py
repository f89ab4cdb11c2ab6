"""The server's tokens are those of the two-pass transformers loop, on real weights and real photographs."""

import pytest

from benchmarks.support.photos import CAPTION, NAMES, photo, question
from benchmarks.support.server import SMOL
from benchmarks.support.two_pass import TwoPass
from tests.conftest import start
from tests.support.chat import ask, refusal, together

TOKENS = 24
SMALL_POOL = ("--kv-cache-memory-bytes", "200M", "--max-model-len", "1024")
SETTINGS = [
    ("plus", 0.8, 0.1),
    ("plus", 0.8, 0.0),
    ("base", 1.0, 0.1),
    ("base", 1.0, 0.0),
    ("off", 0.0, 0.0),
    ("plus", 2.0, 0.3),
    ("base", 0.4, 0.05),
    ("floor", 0.8, 0.1),
]
CASES = list(zip(NAMES, SETTINGS, strict=True))


def answer(server, case):
    name, (mode, gamma, cutoff) = case
    fields = {"nolan_mode": mode, "gamma": gamma, "nolan_cutoff": cutoff, "ignore_eos": True, "max_tokens": TOKENS}
    choice = ask(server, question(photo(name)), **fields)
    assert choice["nolan"] == {"mode": mode, "gamma": gamma, "cutoff": cutoff}
    return choice["tokens"]


@pytest.fixture(scope="module")
def smol():
    with start(SMOL, *SMALL_POOL) as server:
        yield server


@pytest.fixture(scope="module")
def expected():
    loop = TwoPass(SMOL, do_image_splitting=False)
    return [loop.generate([photo(name)], [CAPTION], TOKENS, *rule)[0] for name, rule in CASES]


@pytest.fixture(scope="module")
def starved():
    """Room for two pairs, async scheduling, and the Triton kernels that a GPU runs, in the interpreter."""
    pool = ("--num-gpu-blocks-override", "19", "--block-size", "16", "--max-model-len", "280")
    steps = ("--max-num-batched-tokens", "96", "--max-num-seqs", "7", "--async-scheduling")
    with start(
        SMOL, *pool, *steps, "--worker-cls", "tests.support.worker.KernelWorker", env={"PYTHONPATH": "."}
    ) as server:
        yield server


def test_eight_concurrent_requests_of_mixed_modes_equal_the_loop(smol, expected):
    assert together(lambda case: answer(smol, case), CASES) == expected


def test_a_request_alone_equals_the_loop_and_differs_from_off(smol, expected):
    assert answer(smol, CASES[1]) == expected[1] != answer(smol, (CASES[1][0], SETTINGS[4]))


def test_off_equals_stock_vllm(smol):
    messages, fields = question(photo("astronaut")), {"max_tokens": TOKENS, "seed": 3}
    with start(SMOL, *SMALL_POOL, "--host", "127.0.0.1", command="vllm", env={"VLLM_USE_RUST_FRONTEND": "0"}) as stock:
        for temperature in (0, 1):
            plain = ask(stock, messages, temperature=temperature, **fields)
            assert plain["nolan"] is None
            assert ask(smol, messages, temperature=temperature, nolan_mode="off", **fields)["tokens"] == plain["tokens"]


def test_preempted_pairs_equal_the_loop(starved, expected):
    assert together(lambda case: answer(starved, case), CASES) == expected
    assert starved.metric("vllm:num_preemptions_total") > 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_pair_too_long_for_the_pool_is_refused_and_harms_nothing(starved, stream):
    messages = question(photo("coffee"), "word " * 150)
    error = refusal(starved, messages, stream=stream)
    assert error["param"] == "messages" and "the request is too long for NoLan" in error["message"]
    assert ask(starved, messages, nolan_mode="off", max_tokens=1)["finish"] == "length"


def test_a_pair_that_would_outgrow_the_pool_ends_with_length(starved):
    choice = ask(starved, question(photo("coffee"), "word " * 90), max_tokens=100, ignore_eos=True)
    assert choice["finish"] == "length" and 0 < len(choice["tokens"]) < 20
