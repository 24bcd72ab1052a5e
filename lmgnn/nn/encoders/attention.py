"""Attention within each window of a packed batch: by a kernel that needs no padding, if there is one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from lmgnn.graph.devices import to_device
from lmgnn.nn.dropout import dropout
from lmgnn.nn.encoders.cpu.attention import attend_packed
from lmgnn.nn.encoders.packing import Packing, Windows

# In these models tokens interact only in attention, and each token's position is an input.
PACKABLE = {"bert", "distilbert", "esm", "modernbert", "roberta", "xlm-roberta"}
# Not cuDNN's, which makes a plan for each new shape.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
OUT_OF_REACH = -3e4  # finite, so that a row of padding still has something to attend to
PROBE = Windows(np.zeros(104, np.int64), np.array([70, 1, 33]), np.arange(3))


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
    if packing.host_offsets is not None:
        joined, width = torch.cat([x.flatten(1).to(heads[2].dtype) for x in heads], dim=1), heads[0].shape[2]
        return attend_packed(joined, packing.host_offsets, width, scale, rate, reach).unflatten(
            1, (-1, width)
        )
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
    if packing.is_plain or (rate and query.is_cpu):  # a CPU's fused attention has no dropout
        scores = (query * scale) @ key.mT
        mixed = dropout((scores if bias is None else scores.add_(bias)).softmax(dim=-1), rate) @ value
    else:
        with sdpa_kernel(KERNELS):
            mixed = scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)
    return packing.pack(mixed.transpose(1, 2))


@cache
def flash_fault(device: torch.device, width: int) -> str | None:
    """Compare FlashAttention with padded attention on heads of this width. Return its fault, if any."""

    def results(packing: Packing, x: Tensor) -> Tensor:
        return torch.cat([attend(x.unbind(), packing, width**-0.5, 0.0, reach) for reach in (None, 8)])

    return _fault(results, Packing.without_padding(PROBE, device), device, width)


@cache
def fused_fault(device: torch.device, width: int, bf16: bool) -> str | None:
    """Compare fused attention with the plain formula, under a bias that has a gradient too."""

    def results(packing: Packing, x: Tensor) -> Tensor:
        heads = [
            packing.pad(each.bfloat16() if bf16 and not packing.is_plain else each).transpose(1, 2)
            for each in x
        ]
        assert packing.bias is not None
        bias = heads[2] @ heads[1].mT / width + packing.bias.to(heads[0].dtype)
        return attend_padded(heads, packing, bias, width**-0.5, 0.0).float()

    return _fault(results, Packing.of(PROBE, device), device, width)


@torch.enable_grad()
def _fault(
    results: Callable[[Packing, Tensor], Tensor], fast: Packing, device: torch.device, width: int
) -> str | None:
    """Return how the `fast` form's results and gradients fail to match the plain ones, or None."""
    values, found = (
        np.random.default_rng(0).standard_normal((3, PROBE.lengths.sum(), 2, width), np.float32),
        [],
    )
    for packing in (replace(Packing.of(PROBE, device), is_plain=True), fast):
        x = to_device(values, device).requires_grad_()
        try:
            mixed = results(packing, x)
            found.append(torch.cat([mixed, *torch.autograd.grad(mixed.sin().sum(), x)[0]]))
        except RuntimeError as error:  # such as a GPU before Ampere, or an odd width
            return str(error).strip().partition("\n")[0][:200]
    is_close = (found[0] - found[1]).norm() < 0.03 * found[0].norm()
    return None if is_close else "its result differs from the plain one"


def _for_transformers(
    module: Any, *heads: Tensor, packing: Packing, scaling: float, **settings: Any
) -> tuple[Tensor, None]:
    """Adapt `attend` to transformers: from [1, heads, tokens, width] to [1, tokens, heads, width]."""
    window, packed = settings.get("sliding_window"), [x.squeeze(0).transpose(0, 1) for x in heads[:3]]
    return attend(packed, packing, scaling, settings["dropout"], window and window - 1)[None], None
