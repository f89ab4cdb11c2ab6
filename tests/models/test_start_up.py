"""What a model that cannot be served rightly gets: an error that says why."""

import shutil
from functools import partialmethod
from unittest.mock import patch

import pytest
from transformers import Gemma2Config, InstructBlipConfig

from benchmarks.support.server import Server, StartupError
from tests.conftest import SMALL_ON_A_GPU
from tests.models.support.comparison import PLUS
from tests.models.support.conversations import image
from tests.models.support.engine import Failure, load, on_a_cpu
from tests.models.tiny import checkpoints, templates
from tests.support.chat import ask, refusal

PARTS = "{% for message in messages %}{% for part in message.content %}{{ part.text }}{% endfor %}{% endfor %}"
PICTURE, HELLO = image((56, 56))[0], [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def text_only(tmp_path_factory):
    return checkpoints.text_only(tmp_path_factory.mktemp("text_only"))


@pytest.mark.parametrize(
    ("name", "template", "marker"),
    [
        ("llava", "<image>" + PARTS, "<image>"),
        ("llava", "<image>{{ messages[0].content }}", "<image>"),
        ("qwen2_vl", "<|vision_start|>" + templates.chatml("<|image_pad|>", "") + "<|vision_end|>", "<|vision_end|>"),
    ],
    ids=["parts", "string", "wrapper"],
)
def test_a_template_that_always_writes_an_image_token_stops_start_up(engine, checkpoint, name, template, marker):
    with pytest.raises(Failure, match=r"^SetupError") as caught:
        engine.load(checkpoint(name)[0], chat_template=template)
    assert f"writes the image token {marker} even with no image" in str(caught.value)


def test_a_template_whose_words_depend_on_the_image_stops_start_up(engine, checkpoint):
    template = PARTS.replace("part.text", "part.text or '<image>'")
    template += "{% if messages[0].content | length == 1 %} Guess.{% endif %}"
    with pytest.raises(Failure, match="worded differently"):
        engine.load(checkpoint("llava")[0], chat_template=template)


def test_a_prior_gets_the_tokens_that_a_processor_adds_beside_an_image(engine, tmp_path):
    tokenizer = checkpoints.paligemma(tmp_path).processor.tokenizer
    engine.load(tmp_path)
    (answer,) = engine.chat([PICTURE], **PLUS)
    assert answer.prior == answer.prompt[16:]  # the image's come first
    assert tokenizer.decode(answer.prior) == "<bos>What is this?\n"


def test_such_a_template_stops_the_server(checkpoint):
    # With a model of ours, so that this also fails if `nolan serve` does not load them.
    server = Server(str(checkpoint("qwen_vl")[0]), "--chat-template", "<img></img>" + PARTS, *SMALL_ON_A_GPU)
    with pytest.raises(StartupError, match=r"writes the image token \S*img\S* even with no image"), server:
        pass


def test_qwen_vl_chat_is_refused_by_name(engine, checkpoint, tmp_path):
    shutil.copytree(checkpoint("qwen_vl")[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text('{"chat_format": "chatml"}')
    with pytest.raises(Failure, match="Qwen-VL-Chat is not supported"):
        engine.load(tmp_path)


def test_instructblip_with_flan_t5_is_refused_by_name(engine, checkpoint, tmp_path):
    shutil.copytree(checkpoint("instructblip")[0], tmp_path, dirs_exist_ok=True)
    config = InstructBlipConfig(
        text_config={"model_type": "t5"}, architectures=["InstructBlipForConditionalGeneration"]
    )
    config.save_pretrained(tmp_path)
    with pytest.raises(Failure, match="runs with a Vicuna decoder, and this one is t5"):
        engine.load(tmp_path, max_num_batched_tokens=1024)


def test_an_image_to_a_text_only_model_is_refused_offline(engine, text_only):
    engine.load(text_only)
    for fields in (PLUS, {"nolan_mode": "off"}):
        with pytest.raises(Failure, match=r"^Refusal: .* takes no images"):
            engine.chat([PICTURE], **fields)
    (answer,) = engine.chat([HELLO], **PLUS)
    assert answer.tokens and answer.prior is None


def test_an_image_to_a_text_only_model_is_a_400(text_only):
    with Server(text_only, *SMALL_ON_A_GPU) as server:
        for stream in (False, True):
            error = refusal(server, PICTURE, nolan_mode="plus", stream=stream)
            assert error["param"] == "messages" and "takes no images" in error["message"]
        assert ask(server, HELLO, nolan_mode="plus")["nolan"]["mode"] == "off"


@on_a_cpu
def test_an_attention_feature_that_the_cpu_lacks_stops_start_up(engine, tmp_path):
    model = checkpoints.text_only(tmp_path, Gemma2Config, head_dim=32, attn_logit_softcapping=50.0)
    with pytest.raises(Failure, match="attention on a CPU lacks soft-capped attention scores"):
        engine.load(model)


def load_with_layers_like_gemma_4s(model):
    from vllm.model_executor.layers.attention import Attention

    with patch.object(Attention, "__init__", partialmethod(Attention.__init__, use_mm_prefix=False)):
        load(model, {})


@on_a_cpu
def test_an_image_mask_that_the_cpu_lacks_stops_start_up(engine, checkpoint):
    with pytest.raises(Failure, match="attention on a CPU lacks image masks that vary by layer"):
        engine.run(load_with_layers_like_gemma_4s, str(checkpoint("gemma3")[0]))
