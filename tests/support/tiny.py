"""A tiny SmolVLM with random weights: the real architecture, processor and template, at a thousandth of the cost."""

import json

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from benchmarks.support.server import SMOL

WIDTH = 64


def save_model(folder):
    config, processor = AutoConfig.from_pretrained(SMOL), AutoProcessor.from_pretrained(SMOL)
    shape = {"hidden_size": WIDTH, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config.text_config.update(shape | {"num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 1024})
    config.vision_config.update(shape | {"image_size": 128, "patch_size": 16})
    processor.image_processor.size = processor.image_processor.max_image_size = {"longest_edge": 128}
    processor.image_seq_len = 4
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    # Large weights, so that the image and the context both move the logits by whole nats.
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=(3 if "lm_head" in name else 1.5) / weight[0].numel() ** 0.5)
    model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def save_lora(folder):
    """Saves an adapter, and returns what it adds to each weight."""
    generator, tensors, deltas = torch.Generator().manual_seed(1), {}, {}
    for layer in range(2):
        name = f"model.text_model.layers.{layer}.self_attn.o_proj"
        down, up = (torch.randn(shape, generator=generator) / 4 for shape in ((8, WIDTH), (WIDTH, 8)))
        tensors |= {f"base_model.model.{name}.lora_A.weight": down, f"base_model.model.{name}.lora_B.weight": up}
        deltas[f"{name}.weight"] = up @ down
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}))
    return deltas
