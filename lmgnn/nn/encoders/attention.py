"""Attention within each window of a packed batch: by FlashAttention on a GPU, and otherwise with padding."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from lmgnn.graph.devices import to_device
from lmgnn.nn.dropout import dropout
from lmgnn.nn.encoders.packing import Packing, Windows

# In these models tokens interact only in attention, and each token's position is an input.
PACKABLE = {"bert", "distilbert", "esm", "modernbert", "roberta", "xlm-roberta"}
OUT_OF_REACH = -3e4  # finite, so that a row of padding still has something to attend to


def allow_packing(transformer: Any) -> bool:
    """Switch to packed attention if the architecture permits it, and return whether the switch was made."""
    from transformers import AttentionInterface

    if transformer.config.model_type not in PACKABLE or getattr(transformer.config, "is_decoder", False):
        return False
    AttentionInterface.register("lmgnn_packed", _for_transformers)
    transformer.set_attn_implementation("lmgnn_packed")
    return transformer.config._attn_implementation == "lmgnn_packed"


def attend(heads: Sequence[Tensor], packing: Packing, scale: float, rate: float, reach: int | None) -> Tensor:
    """Return [tokens, heads, width] from the queries, keys and values in `heads`, each of that shape.

    `rate` is the dropout of the weights. With `reach`, a token sees only so many tokens on either side.
    """
    if packing.offsets is not None:
        query, key, value = (x.bfloat16() for x in heads)
        bounds = packing.offsets, packing.offsets, packing.shape[1], packing.shape[1]
        window = {"window_size_left": reach, "window_size_right": reach}
        # `varlen_attn` calls the same kernel, but offers no dropout.
        mixed = torch.ops.aten._flash_attention_forward(
            query, key, value, *bounds, rate, False, False, scale=scale, **window
        )[0]
        return mixed.to(heads[2].dtype)
    bias = packing.bias
    if reach is not None and packing.shape[1] > reach + 1:
        places = torch.arange(packing.shape[1], device=heads[0].device)
        too_far = ((places[:, None] - places).abs() > reach) * OUT_OF_REACH
        bias = too_far if bias is None else bias + too_far
    return attend_padded([packing.pad(x).transpose(1, 2) for x in heads], packing, bias, scale, rate)


def attend_padded(
    heads: Sequence[Tensor], packing: Packing, bias: Tensor | None, scale: float, rate: float
) -> Tensor:
    """Return packed [tokens, heads, width] from queries, keys and values [windows, heads, longest, width]."""
    query, key, value = heads
    if rate and query.is_cpu:  # the CPU's fused attention has no dropout, and its fallback is slow
        scores = (query * scale) @ key.mT
        mixed = dropout((scores if bias is None else scores.add_(bias)).softmax(dim=-1), rate) @ value
    else:
        mixed = scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)
    return packing.pack(mixed.transpose(1, 2))


@cache
@torch.enable_grad()
def flash_fault(device: torch.device, width: int) -> str | None:
    """Compare FlashAttention with padded attention on heads of this width. Return its fault, if any."""
    lengths = np.array([70, 1, 33])
    windows, random = Windows(lengths, lengths, lengths), np.random.default_rng(0)
    values = to_device(random.standard_normal((4, lengths.sum(), 2, width), np.float32), device)
    for reach in (None, 8):
        results = []
        for packing in (Packing.of(windows, device), Packing.without_padding(windows, device)):
            heads = values[:3].clone().requires_grad_()
            try:
                mixed = attend(heads.unbind(), packing, width**-0.5, 0.0, reach)
                results.append(torch.cat([mixed[None], *torch.autograd.grad(mixed, heads, values[3])]))
            except RuntimeError as error:  # such as a GPU before Ampere, or an odd width
                return str(error).strip().partition("\n")[0][:200]
        if not (results[0] - results[1]).norm() < 0.03 * results[0].norm():
            return "its result differs from that of padded attention"
    return None


def _for_transformers(
    module: Any, *heads: Tensor, packing: Packing, scaling: float, **settings: Any
) -> tuple[Tensor, None]:
    """Adapt `attend` to transformers: from [1, heads, tokens, width] to [1, tokens, heads, width]."""
    window, packed = settings.get("sliding_window"), [x.squeeze(0).transpose(0, 1) for x in heads[:3]]
    return attend(packed, packing, scaling, settings["dropout"], window and window - 1)[None], None
