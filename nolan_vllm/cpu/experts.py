"""Torch for a mixture of experts, one expert at a time."""

from torch import Tensor
from torch.nn.functional import linear, silu
from vllm.triton_utils.dispatcher import register_kernels


def mix(
    out: Tensor,
    input: Tensor,
    w13: Tensor,
    w2: Tensor,
    w13_bias: Tensor | None,
    w2_bias: Tensor | None,
    topk_weights: Tensor,
    topk_ids: Tensor,
    act: str,
    isa: str,
    skip_weighted: bool = False,
) -> None:
    if act != "silu" or skip_weighted or w13_bias is not None or w2_bias is not None:
        raise NotImplementedError("this model needs a GPU: experts on a CPU have SiLU alone, and no bias")
    out.zero_()
    for expert in topk_ids.unique().tolist():
        tokens, ranks = (topk_ids == expert).nonzero(as_tuple=True)
        gates, values = linear(input[tokens], w13[expert]).chunk(2, -1)
        result = linear(silu(gates) * values, w2[expert]) * topk_weights[tokens, ranks, None]
        out.index_add_(0, tokens, result.to(out.dtype))


def install() -> None:
    register_kernels(
        {"vllm._cpu_ops.cpu_fused_moe": mix, "vllm._cpu_ops.cpu_prepack_moe_weight": lambda weight, isa: weight}
    )
