"""Tiny checkpoints with random weights, and each family's real architecture and processor. Each returns a reference."""

from copy import copy

import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from tests.models.support.reference import InstructBlipReference, Reference
from tests.models.tiny import templates, vocabularies
from tests.support import tiny

TILE = {"height": 56, "width": 56}
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = TOWER | {"image_size": 56, "patch_size": 14}


def decoder(tokenizer, **more):
    """The vocabulary is padded, as real ones are: its last rows have no token."""
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": 1024}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    return shape | heads | ends | {"vocab_size": len(tokenizer) + 37} | more


def randomized(model):
    """Large weights, so that the image and the context both move the logits by whole nats."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim > 1:
            weight.data = noise * (3 if "lm_head" in name or "embed_tokens" in name else 1.2) / weight[0].numel() ** 0.5
        else:
            weight.data += noise / 10
    return model.eval()


def build(config):
    torch.manual_seed(0)
    model = randomized(hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32))
    # transformers would take one of these in an answer for a part of an image.
    media = [config.image_token_id, getattr(config, "video_token_id", config.image_token_id)]
    model.get_output_embeddings().weight.data[media] = 0
    return model


def save(folder, model, processor, reference=Reference):
    # Published checkpoints, and so vLLM, have a level in CLIP's and SigLIP's names that transformers has since dropped.
    nested = model.config.model_type in ("llava", "gemma3", "paligemma")
    tower = "vision_tower.vision_model." if nested else "vision_tower."
    weights = {name.replace("vision_tower.", tower): weight for name, weight in model.state_dict().items()}
    model.save_pretrained(folder, state_dict=weights)
    processor.save_pretrained(folder)
    return reference(model, processor)


def smolvlm(folder):
    tiny.save_model(folder)
    processor = hf.AutoProcessor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False
    processor.save_pretrained(folder)
    return Reference(hf.AutoModelForImageTextToText.from_pretrained(folder), processor)


def llava(folder):
    tokenizer = vocabularies.llama()
    pixels = hf.CLIPImageProcessor(size={"shortest_edge": 56}, crop_size=TILE)
    processor = hf.LlavaProcessor(pixels, tokenizer, 14, "default", templates.LLAVA, num_additional_image_tokens=1)
    config = hf.LlavaConfig(
        vision_config=VIT | {"model_type": "clip_vision_model"},
        text_config=decoder(tokenizer, model_type="llama", architectures=["LlamaForCausalLM"]),
        image_token_index=processor.image_token_id,
    )
    return save(folder, build(config), processor)


def _qwen(folder, classes, template, vision, rope, patch_size=14, **text):
    config_class, processor_class, video_class = classes
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    tokenizer = vocabularies.qwen(*(f"<|{token}|>" for token in names.values()))
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{token}|>") for name, token in names.items()}
    sizes = {"patch_size": patch_size, "size": {"shortest_edge": 56 * 56, "longest_edge": 700 * 700}}
    sizes |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}  # vLLM normalizes video by the images' figures
    processor = processor_class(hf.Qwen2VLImageProcessor(**sizes), tokenizer, video_class(**sizes), template)
    # A small base, so that all three axes of M-RoPE turn within a short prompt.
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [6, 5, 5]} | rope
    vision = {"depth": 2, "num_heads": 2, "patch_size": patch_size} | vision
    config = config_class(text_config=decoder(tokenizer, rope_parameters=rope, **text), vision_config=vision, **ids)
    return save(folder, build(config), processor)


def qwen2_vl(folder):
    classes = hf.Qwen2VLConfig, hf.Qwen2VLProcessor, hf.Qwen2VLVideoProcessor
    return _qwen(folder, classes, templates.QWEN2, {"embed_dim": 32, "hidden_size": 64}, {})


def qwen2_5_vl(folder):
    classes = hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor
    vision = {"hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64}
    windows = {"window_size": 56, "fullatt_block_indexes": [1], "tokens_per_second": 2}
    return _qwen(folder, classes, templates.QWEN2, vision | windows, {})


def qwen3_vl(folder):
    classes = hf.Qwen3VLConfig, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor
    vision = {"hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64}
    deepstack = {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
    return _qwen(folder, classes, templates.QWEN3, vision | deepstack, {"mrope_interleaved": True}, 16, head_dim=32)


def qwen3_vl_moe(folder):
    classes = hf.Qwen3VLMoeConfig, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor
    vision = {"hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64}
    vision |= {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48, "norm_topk_prob": True}
    reference = _qwen(folder, classes, templates.QWEN3, vision, {"mrope_interleaved": True}, 16, head_dim=32, **experts)
    # Published checkpoints hold their experts transposed.
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: each.mT.contiguous() if ".experts." in name else each for name, each in weights.items()}, file)
    return reference


def qwen3_5(folder):
    classes = hf.Qwen3_5Config, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor
    vision = {"hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64, "num_position_embeddings": 64}
    linear = {f"linear_{name}": 32 for name in ("key_head_dim", "value_head_dim")}
    linear |= {
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "layer_types": ["linear_attention", "full_attention"],
    }
    rope = {"mrope_interleaved": True, "partial_rotary_factor": 1.0}
    reference = _qwen(
        folder, classes, templates.QWEN3, vision, rope, 16, head_dim=32, mtp_num_hidden_layers=1, **linear
    )
    # Published checkpoints have an MTP head, which transformers lacks. This one is a copy of the last layer.
    weights, last = load_file(file := folder / "model.safetensors"), reference.model.model.language_model.layers[-1]
    weights |= {f"mtp.layers.0.{name}": each.clone() for name, each in last.state_dict().items()}
    weights |= {
        f"mtp.{name}.weight": torch.zeros(64) for name in ("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding")
    }
    save_file(weights | {"mtp.fc.weight": torch.eye(64).repeat(1, 2)}, file)
    return reference


def gemma3(folder):
    tokenizer = vocabularies.gemma()
    processor = hf.Gemma3Processor(hf.Gemma3ImageProcessor(size=TILE), tokenizer, templates.GEMMA, image_seq_length=16)
    # As in the real model, the window is longer than an image and shorter than a conversation.
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
    config = hf.Gemma3Config(
        text_config=decoder(tokenizer, head_dim=32, query_pre_attn_scalar=24, final_logit_softcapping=8.0, **layers),
        vision_config=VIT | {"vision_use_head": False},
        mm_tokens_per_image=16,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("boi", "eoi", "image")},
    )
    model = build(config)
    for layer in model.model.language_model.layers:
        layer.post_attention_layernorm.weight.data += 3  # or the scaled embeddings drown the context
    # Its head is its embedding, so it would only repeat its input. This flips the sign of every other feature.
    model.model.language_model.norm.weight.data[::2] -= 2
    return save(folder, model, processor)


def paligemma(folder):
    """Its processor adds `<bos>` and a closing newline, and only beside an image."""
    pixels, tokenizer = hf.SiglipImageProcessor(size=TILE, image_seq_length=16), vocabularies.gemma()
    processor = hf.PaliGemmaProcessor(pixels, tokenizer)
    config = hf.PaliGemmaConfig(
        vision_config=VIT | {"model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=decoder(tokenizer, model_type="gemma", head_dim=32),
        image_token_index=processor.image_token_id,
        projection_dim=64,
    )
    return save(folder, build(config), processor)


def internvl_hf(folder):
    names = {"start_image": "<img>", "end_image": "</img>", "context_image": "<IMG_CONTEXT>", "video": "<video>"}
    tokenizer = vocabularies.qwen(extra_special_tokens={f"{name}_token": token for name, token in names.items()})
    pixels = {"size": TILE, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(**pixels), tokenizer, hf.InternVLVideoProcessor(**pixels), 4, templates.INTERNVL_HF
    )
    config = hf.InternVLConfig(
        vision_config=VIT | {"attention_bias": True, "layer_scale_init_value": 1.0},
        text_config=decoder(tokenizer, model_type="qwen2", architectures=["Qwen2ForCausalLM"]),
        image_token_id=processor.image_token_id,
        image_seq_length=4,
        tie_word_embeddings=False,
    )
    return save(folder, build(config), processor)


def instructblip(folder):
    tokenizer, questions = vocabularies.llama(bos_token="</s>"), vocabularies.bert()
    processor = hf.InstructBlipProcessor(hf.BlipImageProcessor(size=TILE), tokenizer, questions, num_query_tokens=8)
    config = hf.InstructBlipConfig(
        vision_config=VIT,
        qformer_config=TOWER | {"vocab_size": len(questions), "max_position_embeddings": 64},
        text_config=decoder(tokenizer, model_type="llama"),
        num_query_tokens=8,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    return save(folder, build(config), processor, InstructBlipReference)


def text_only(folder, config_class=hf.LlamaConfig, **options):
    tokenizer = vocabularies.llama(chat_template="{% for message in messages %}{{ message.content }}{% endfor %}")
    hf.AutoModelForCausalLM.from_config(config_class(**decoder(tokenizer, **options))).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def drafter(folder, reference, is_eagle):
    """The model's own decoder, which drafts blind. An EAGLE head is its first layer, behind a projection."""
    config, weights = copy(reference.model.config.text_config), reference.model.model.language_model.state_dict()
    if is_eagle:
        config.num_hidden_layers = 1
        weights = {name: weight for name, weight in weights.items() if name.startswith(("embed", "layers.0"))}
        del weights["layers.0.input_layernorm.weight"]
        weights["fc.weight"] = torch.eye(64).repeat(1, 2)
    else:
        weights = {f"model.{name}": weight for name, weight in weights.items()}
        weights["lm_head.weight"] = reference.model.lm_head.weight.detach().clone()
    config.save_pretrained(folder)
    reference.processor.tokenizer.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")
    return str(folder)
