"""A tiny Qwen-VL in its publisher's layout. transformers lacks the model, so the reference is written out in torch."""

import base64
import json

import tiktoken
import torch
from torch import nn
from torch.nn import functional
from torchvision import transforms
from transformers.models.llama.modeling_llama import rotate_half
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from tests.models.support.reference import Reference
from tests.models.tiny.checkpoints import randomized

WIDTH, HEADS, VISION_WIDTH, SIDE, PATCH, IMAGE_TOKENS, VOCABULARY = 256, 2, 32, 56, 14, 256, 512
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
RANKS = {token: rank for rank, token in enumerate([*(bytes([byte]) for byte in range(256)), b"is", b" is", b"at"])}
# The real ones are 151857 and 151858, after 151643 ordinary tokens.
START, END = len(RANKS) + 214, len(RANKS) + 215
ENCODING = tiktoken.Encoding(
    "tiny", pat_str=PATTERN, mergeable_ranks=RANKS, special_tokens={"<img>": START, "</img>": END, "<imgpad>": END + 1}
)
PIXELS = transforms.Compose(
    [
        transforms.Resize((SIDE, SIDE), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD),
    ]
)


def node(**children):
    """A module that only gives its children their names in the checkpoint."""
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def norm(width):
    return nn.LayerNorm(width, eps=1e-6)


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def table(rows, width):
    return nn.Parameter(torch.zeros(rows, width))


def encoder(width=VISION_WIDTH):
    def block():
        attn = node(in_proj=nn.Linear(width, 3 * width), out_proj=nn.Linear(width, width))
        mlp = node(c_fc=nn.Linear(width, 2 * width), c_proj=nn.Linear(2 * width, width))
        return node(ln_1=norm(width), attn=attn, ln_2=norm(width), mlp=mlp)

    queries = {"query": table(IMAGE_TOKENS, WIDTH), "pos_embed": table(IMAGE_TOKENS, WIDTH), "ln_q": norm(WIDTH)}
    return node(
        conv1=nn.Conv2d(3, width, PATCH, PATCH, bias=False),
        positional_embedding=table(256, width),
        ln_pre=norm(width),
        transformer=node(resblocks=nn.ModuleList([block(), block()])),
        attn_pool=node(
            kv_proj=linear(width, WIDTH), ln_kv=norm(WIDTH), attn=nn.MultiheadAttention(WIDTH, 2), **queries
        ),
        ln_post=norm(WIDTH),
        proj=table(WIDTH, WIDTH),
    )


def weights():
    def block():
        attn = node(c_attn=nn.Linear(WIDTH, 3 * WIDTH), c_proj=linear(WIDTH, WIDTH))
        mlp = node(w1=linear(WIDTH, 64), w2=linear(WIDTH, 64), c_proj=linear(64, WIDTH))
        return node(ln_1=nn.RMSNorm(WIDTH, 1e-6), attn=attn, ln_2=nn.RMSNorm(WIDTH, 1e-6), mlp=mlp)

    torch.manual_seed(0)
    blocks, last = nn.ModuleList([block(), block()]), nn.RMSNorm(WIDTH, 1e-6)
    body = node(wte=nn.Embedding(VOCABULARY, WIDTH), h=blocks, ln_f=last, visual=encoder())
    return randomized(node(transformer=body, lm_head=linear(WIDTH, VOCABULARY)))


def attend(query, key, value, **options):
    """Each is [tokens, heads, size]."""
    heads_first = (each.transpose(0, 1) for each in (query, key, value))
    return functional.scaled_dot_product_attention(*heads_first, **options).transpose(0, 1).flatten(1)


def on_the_patches(positions):
    square = positions.T.reshape(1, -1, 16, 16)
    return functional.interpolate(square, size=SIDE // PATCH, mode="bicubic")[0].flatten(1).T


def encode(visual, pixels):
    x = visual.ln_pre(visual.conv1(pixels).flatten(1).T + on_the_patches(visual.positional_embedding))
    for block in visual.transformer.resblocks:
        x = x + block.attn.out_proj(attend(*block.attn.in_proj(block.ln_1(x)).view(len(x), HEADS, 3, -1).unbind(2)))
        x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x))))
    pool = visual.attn_pool
    x = pool.ln_kv(pool.kv_proj(x))
    pooled, _ = pool.attn(pool.ln_q(pool.query) + pool.pos_embed, x + on_the_patches(pool.pos_embed), x)
    return visual.ln_post(pooled) @ visual.proj


def rotated(x):
    count, _, size = x.shape
    angles = (torch.arange(count)[:, None, None] / 10000 ** (torch.arange(0, size, 2) / size)).repeat(1, 1, 2)
    return x * angles.cos() + rotate_half(x) * angles.sin()


class QwenVLReference(Reference):
    def inputs(self, prompt, images=((),)):
        (images,) = images
        text = prompt.replace("<img>", "<img>" + "<imgpad>" * IMAGE_TOKENS)
        tokens = ENCODING.encode(text, allowed_special="all")
        pixels = {"pixel_values": torch.stack([*map(PIXELS, images)])} if images else {}
        return {"input_ids": torch.tensor([tokens]), **pixels}

    def forward(self, inputs):
        body, (tokens,) = self.model.transformer, inputs["input_ids"]
        x = body.wte(tokens)
        for start, pixels in zip((tokens == START).nonzero(), inputs.get("pixel_values", ()), strict=False):
            x[start + 1 : start + 1 + IMAGE_TOKENS] = encode(body.visual, pixels)
        for block in body.h:
            query, key, value = block.attn.c_attn(block.ln_1(x)).view(len(x), 3, HEADS, -1).unbind(1)
            x = x + block.attn.c_proj(attend(rotated(query), rotated(key), value, is_causal=True))
            x = x + block.mlp.c_proj(block.mlp.w1(block.ln_2(x)) * functional.silu(block.mlp.w2(block.ln_2(x))))
        return self.model.lm_head(body.ln_f(x))[None]


def qwen_vl(folder):
    model = weights()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    visual = {"image_size": SIDE, "patch_size": PATCH, "width": VISION_WIDTH, "layers": 2, "heads": HEADS}
    config = {
        "model_type": "qwen",
        "architectures": ["QWenLMHeadModel"],
        "auto_map": {"AutoConfig": "configuration_qwen.QWenConfig"},
        "visual": visual | {"mlp_ratio": 2.0, "output_dim": WIDTH, "image_start_id": START},
        **{"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": 128, "num_hidden_layers": 2},
        **{"num_attention_heads": HEADS, "kv_channels": WIDTH // HEADS, "layer_norm_epsilon": 1e-6, "no_bias": True},
        **{"seq_length": 1024, "max_position_embeddings": 4096, "rotary_emb_base": 10000, "rotary_pct": 1.0},
        **{"use_dynamic_ntk": True, "use_logn_attn": True, "tie_word_embeddings": False, "torch_dtype": "bfloat16"},
    }
    remote = {"AutoTokenizer": ["tokenization_qwen.QWenTokenizer", None]}
    files = {
        "config.json": config,
        "tokenizer_config.json": {"tokenizer_class": "QWenTokenizer", "auto_map": remote},
        "generation_config.json": {"chat_format": "raw", "eos_token_id": len(RANKS)},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "qwen.tiktoken").write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), r) for t, r in RANKS.items()))
    return QwenVLReference(model, None)
