"""InternVL in its publisher's layout, which transformers cannot run: the `-hf` weights, under their old names."""

import json

import torch
from safetensors.torch import save_file

from tests.models.tiny import checkpoints, templates

RENAMED = {
    "model.language_model": "language_model.model",
    "lm_head": "language_model.lm_head",
    "model.multi_modal_projector.layer_norm": "mlp1.0",
    "model.multi_modal_projector.linear_1": "mlp1.1",
    "model.multi_modal_projector.linear_2": "mlp1.3",
    "model.vision_tower": "vision_model",
    "cls_token": "class_embedding",
    "position_embeddings": "position_embedding",
    "patch_embeddings.projection": "patch_embedding",
    "encoder.layer.": "encoder.layers.",
    "attention.projection_layer": "attn.proj",
    "attention.q_proj": "attn.qkv",
    "lambda_": "ls",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
}

# The real checkpoints bring their configuration class too, which is why they need `--trust-remote-code`.
CONFIGURATION = """
from transformers import PretrainedConfig, Qwen2Config


class InternVLChatConfig(PretrainedConfig):
    model_type = "internvl_chat"

    def __init__(self, vision_config=None, llm_config=None, **kwargs):
        super().__init__(**kwargs)
        self.vision_config = PretrainedConfig(**vision_config or {})
        self.llm_config = Qwen2Config(**llm_config or {})
"""


def renamed(weights):
    for name, weight in weights.items():
        if ".attention.q_proj" in name:
            weight = torch.cat([weights[name.replace("q_proj", f"{each}_proj")] for each in "qkv"])
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        if ".attention." not in name:
            yield name, weight


def internvl(folder):
    reference = checkpoints.internvl_hf(folder / "hf")
    save_file(dict(renamed(reference.model.state_dict())), folder / "model.safetensors")
    vision = {"hidden_act": "gelu", "norm_type": "layer_norm", "layer_norm_eps": 1e-6, "initializer_factor": 1.0}
    config = {
        "model_type": "internvl_chat",
        "architectures": ["InternVLChatModel"],
        "auto_map": {"AutoConfig": "configuration_internvl_chat.InternVLChatConfig"},
        "llm_config": reference.model.config.text_config.to_dict(),
        "vision_config": checkpoints.VIT | vision | {"qkv_bias": True, "qk_normalization": False},
        **{"force_image_size": 56, "downsample_ratio": 0.5, "ps_version": "v2", "select_layer": -1},
        **{"dynamic_image_size": True, "min_dynamic_patch": 1, "max_dynamic_patch": 12, "use_thumbnail": True},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "configuration_internvl_chat.py").write_text(CONFIGURATION)
    reference.processor.tokenizer.save_pretrained(folder)
    reference.processor.image_processor.save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(templates.INTERNVL)
    return reference
