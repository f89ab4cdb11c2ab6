"""The fusion kernel's speed, and what a pair costs a decode step. It needs only torch, Triton and transformers.

    python -m benchmarks.gpu

Without a GPU it runs at a tiny size in Triton's interpreter, to check itself. Those figures mean nothing.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"

from transformers import LlamaConfig, LlamaForCausalLM  # noqa: E402
from triton.testing import do_bench, do_bench_cudagraph  # noqa: E402

from nolan_vllm.method.kernel import Fuser  # noqa: E402
from nolan_vllm.method.rule import Rule, Words, fuse  # noqa: E402
from nolan_vllm.method.words import WordState  # noqa: E402

DEVICE = torch.device("cuda" if GPU else "cpu")
VOCABS = (32_064, 151_936, 262_208) if GPU else (5000,)
PAIRS = (1, 8, 64, 256) if GPU else (2,)
BATCHES, CONTEXT = ((1, 8, 32), 600) if GPU else ((2,), 8)
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
RULES = {"plus": Rule(0.8, True, 0.1), "floor": Rule(0.8, True, 0.1, floor=0.25)}


def microseconds(work: Callable[[], Any], graphed: bool = False) -> float:
    """`graphed` leaves out the host's launch time, which async scheduling hides behind the forward pass."""
    if GPU:
        return 1e3 * (do_bench_cudagraph if graphed else do_bench)(work, return_mode="median")
    started = time.perf_counter()
    work()
    return 1e6 * (time.perf_counter() - started)


def copy_bandwidth() -> float:
    """Bytes a microsecond that a plain copy reads and writes: the most that the memory gives in practice."""
    source = torch.empty(2**28 if GPU else 2**16, device=DEVICE)
    return 2 * source.nbytes / microseconds(partial(torch.empty_like(source).copy_, source))


def kernel(vocab: int, pairs: int, mode: str, bandwidth: float) -> None:
    logits = 4 * torch.randn(2 * pairs, vocab, device=DEVICE)
    rows = torch.arange(pairs, device=DEVICE)[:, None] + torch.tensor([0, pairs, 0], device=DEVICE)
    words, rule = WordState([" word"] * vocab, pairs, DEVICE), RULES[mode]
    out, fuser = torch.empty_like(logits), Fuser(words)
    ours = partial(fuser.with_triton, logits, logits, out, rows, torch.tensor([rule] * pairs, device=DEVICE))
    eager = partial(
        fuse,
        logits[:pairs],
        logits[pairs:],
        rule,
        None,
        Words(words.begins[:1].expand(pairs, -1), words.said, words.places[:, 1].bool()),
    )
    ours()
    torch.testing.assert_close(out[:pairs], eager().logits, atol=1e-2, rtol=1e-4)
    launched, on_device = microseconds(ours), microseconds(ours, graphed=True)
    moved = 5 * pairs * vocab * 4  # both rows are read twice, and one is written
    print(
        f"{mode:5}, vocabulary {vocab:6}, {pairs:3} pairs: {launched:7.1f} us, {on_device:7.1f} us in a CUDA graph, "
        f"{microseconds(eager) / launched:4.1f}x eager torch, {moved / launched / bandwidth:4.0%} of copy bandwidth"
    )


@torch.inference_mode()
def decode_step(model: Any, batch: int) -> float:
    """Milliseconds in a CUDA graph, as vLLM runs a step. Without one, the host's launch time hides the batch's size."""
    tokens = torch.randint(1000, (batch, CONTEXT), device=DEVICE)
    cache = model(tokens, use_cache=True, logits_to_keep=1).past_key_values
    # Every step then reads the same keys and values, and copies none, as with a paged cache.
    cache.update = lambda key, value, layer, *_, **__: (cache.layers[layer].keys, cache.layers[layer].values)
    token, position = tokens[:, :1], torch.full((batch, 1), CONTEXT, device=DEVICE)
    rotation = model.model.rotary_emb(model.model.embed_tokens(token), position)

    def step() -> None:
        x = model.model.embed_tokens(token)
        for layer in model.model.layers:
            x = layer(x, position_embeddings=rotation, past_key_values=cache)
        model.lm_head(model.model.norm(x))

    return microseconds(step, graphed=True) / 1e3


def main() -> None:
    print(torch.cuda.get_device_name() if GPU else "No GPU: a self-check at a tiny size, whose figures mean nothing.")
    bandwidth = copy_bandwidth()
    for vocab in VOCABS:
        for pairs in PAIRS:
            for mode in RULES:
                kernel(vocab, pairs, mode, bandwidth)
    # LlamaConfig's defaults are the 7B shape, which is LLaVA-1.5-7B's language model.
    with DEVICE:
        model = LlamaForCausalLM._from_config(LlamaConfig(**({} if GPU else TINY)), dtype=torch.bfloat16).eval()  # type: ignore[arg-type]
    for batch in BATCHES:
        single, paired = decode_step(model, batch), decode_step(model, 2 * batch)
        print(
            f"decode at batch {batch:2}: {single:.1f} ms, paired {paired:.1f} ms, "
            f"{paired / single:.2f}x plain and {paired / (2 * single):.2f}x two passes"
        )


if __name__ == "__main__":
    main()
