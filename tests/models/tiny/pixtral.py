"""A tiny Pixtral in Mistral's own format, which vLLM reads with mistral-common and no chat template."""

import json
from dataclasses import dataclass
from importlib.resources import files

import torch
import transformers as hf
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from safetensors.torch import save_file

from tests.models.support.reference import Reference
from tests.models.tiny.checkpoints import TOWER, build

VOCAB, IMAGE = 1500, 10  # the first 1,000 tokens are special
VISION = TOWER | {"image_size": 1024, "patch_size": 16}
NAMES = {
    "model.language_model.": "",
    "model.vision_tower.": "vision_encoder.",
    "model.multi_modal_projector.linear_1": "vision_language_adapter.w_in",
    "model.multi_modal_projector.linear_2": "vision_language_adapter.w_out",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attention",
    "mlp": "feed_forward",
    **{f"{old}_proj": new for old, new in {"gate": "w1", "down": "w2", "up": "w3"}.items()},
    **{f".{letter}_proj": f".w{letter}" for letter in "qkvo"},
}


@dataclass
class PixtralReference(Reference):
    def inputs(self, messages):
        encoded = self.processor.encode_chat_completion(ChatCompletionRequest.from_openai(messages))
        inputs = {"input_ids": torch.tensor([encoded.tokens])}
        if encoded.images:
            pixels = torch.stack([torch.tensor(image, dtype=torch.float32) for image in encoded.images])
            inputs |= {"pixel_values": pixels, "image_sizes": torch.tensor([pixels.shape[2:]] * len(pixels))}
        return inputs


def _as_mistral_has_it(name, weight):
    if name.endswith(("q_proj.weight", "k_proj.weight")):  # its rotary pairs are neighbours
        weight = weight.unflatten(0, (-1, 2, 8 if "vision" in name else 16)).transpose(1, 2).flatten(0, 2)
    for old, new in NAMES.items():
        name = name.replace(old, new)
    return name, weight.contiguous()


def pixtral(folder):
    tekken = json.loads((files("mistral_common") / "data/tekken_240911.json").read_text())
    tekken["config"] |= {"default_vocab_size": VOCAB, "num_vocab_tokens": VOCAB}
    (folder / "tekken.json").write_text(json.dumps(tekken | {"vocab": tekken["vocab"][:VOCAB]}))
    shared = {"head_dim": 32, "vocab_size": VOCAB, "max_position_embeddings": 1024}
    params = {"dim": 64, "hidden_dim": 128, "n_layers": 2, "n_heads": 2, "n_kv_heads": 1, "norm_eps": 1e-6}
    vision = VISION | {"num_channels": 3, "rope_theta": 1e4, "image_token_id": IMAGE}
    (folder / "params.json").write_text(json.dumps(params | shared | {"rope_theta": 1e4, "vision_encoder": vision}))
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_key_value_heads": 1, "sliding_window": None}
    config = hf.LlavaConfig(
        vision_config=hf.PixtralVisionConfig(**VISION, hidden_act="silu"),
        text_config=hf.MistralConfig(**TOWER | shape | shared),
        image_token_index=IMAGE,
        vision_feature_select_strategy="full",
        vision_feature_layer=-1,
    )
    model = build(config)
    save_file(
        dict(_as_mistral_has_it(*each) for each in model.state_dict().items()), folder / "consolidated.safetensors"
    )
    return PixtralReference(model, MistralTokenizer.from_file(folder / "tekken.json"))
