from argparse import Namespace
from types import SimpleNamespace as Stub

import pytest

from nolan_server.api.fingerprint import Fingerprints


def fingerprint(folder, template=None, **flags):
    model = Stub(model=str(folder), tokenizer=str(folder), revision=None, tokenizer_revision=None, dtype="float32")
    engine = Stub(model_config=model, renderer=Stub(chat_template_config=Stub(chat_template=template)))
    return Fingerprints(
        Stub(engine_client=engine, openai_serving_models=Stub(lora_requests={}), args=Namespace(**flags))
    ).base


def test_it_follows_what_decides_answers_and_nothing_else(tmp_path):
    (tmp_path / "model.safetensors").write_text("one")
    first = fingerprint(tmp_path)
    assert fingerprint(tmp_path, port=1, api_key=["k"], enable_log_requests=True) == first
    others = [fingerprint(tmp_path, "{{ x }}"), fingerprint(tmp_path, mm_processor_kwargs={"max_pixels": 1})]
    (tmp_path / "model.safetensors").write_text("other")
    assert len({first, *others, fingerprint(tmp_path)}) == 4


@pytest.mark.lora
def test_the_server_lists_one_for_the_model_and_another_for_an_adapter(tiny):
    found = {card.id: card.fingerprint for card in tiny.client.models.list()}
    assert found[tiny.model] == found[f"{tiny.model}:off"] != found["adapter"]
