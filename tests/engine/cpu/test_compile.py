import shutil

import pytest
import torch

from benchmarks.support.photos import CAPTION, photo, question
from tests.conftest import start
from tests.support.chat import ask


@pytest.mark.skipif(torch.cuda.is_available() or not shutil.which("g++"), reason="needs a C++ compiler, and no GPU")
def test_a_compiled_model_equals_the_loop(tiny_model, tiny_reference):
    image = photo("rocket").resize((96, 64))
    with start(tiny_model, "--compilation-config", '{"mode": 3}') as server:
        tokens = ask(server, question(image), nolan_mode="plus", max_tokens=10, ignore_eos=True)["tokens"]
        assert "DYNAMO_TRACE_ONCE" in server.log()
    assert [tokens] == tiny_reference.generate([image], [CAPTION], 10)
