"""A transformer layer for inference on a CPU: four matrix products, with a kernel for the work between them.

In int8, each token and each output column has a scale of its own. An embedding then does not depend on the
other texts in its batch, and no calibration is needed.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.graph.lanes import as_matrix
from lmgnn.io.sharded import Array
from lmgnn.nn.encoders.cpu import rows
from lmgnn.nn.encoders.cpu.attention import attend_packed
from lmgnn.nn.encoders.cpu.layout import LAYOUTS
from lmgnn.nn.encoders.packing import Packing
from lmgnn.nn.linear import matmul


def has_int8() -> bool:
    """Return whether the CPU has the instructions that make int8 twice as fast as bf16."""
    return torch.cpu._is_vnni_supported()


class FusedLayer:
    """A copy of a layer's weights in `dtype`, which is called as that layer is."""

    def __init__(self, layer: nn.Module, shape: Any, dtype: torch.dtype) -> None:
        layout, part = LAYOUTS[shape.model_type], layer.get_submodule
        self.dtype, self.norms_first = dtype, layout.norms_first
        self.between = torch.float32 if dtype == torch.float32 else torch.bfloat16  # of two layers
        self.head_width = shape.hidden_size // shape.num_attention_heads
        self.heads = _Product([part(name) for name in layout.heads], dtype)
        self.mixing, self.up, self.down = (
            _Product([part(n)], dtype) for n in (layout.mixing, layout.up, layout.down)
        )
        norms: list[Any] = [part(name) for name in layout.norms]
        self.norms = [(as_matrix(torch.stack([norm.weight, norm.bias])), norm.eps) for norm in norms]

    def __call__(
        self, hidden: Tensor, *_: Any, packing: Packing, position_embeddings: Any = None, **__: Any
    ) -> Tensor:
        """Return the layer's output [1, tokens, width]."""
        x = hidden[0].to(self.between).contiguous()
        mixed = self._attention(self._input(x, 0), packing, position_embeddings)
        x = self._output(x, self.mixing(*self._converted(mixed)), 0)
        inner, scales = self._empty(len(x), self.up.width)
        rows.gelu(self.up(*self._input(x, 1)), as_matrix(inner), scales)
        return self._output(x, self.down(inner, scales), 1)[None]

    def _attention(self, x: tuple[Tensor, Array], packing: Packing, rotation: Any) -> Tensor:
        assert packing.host_offsets is not None
        heads = torch.empty(len(x[0]), self.heads.width, dtype=self.between)
        rows.finish(self.heads(*x), as_matrix(heads))
        if rotation is not None:
            rows.rotate(as_matrix(heads), *(as_matrix(each[0].float().contiguous()) for each in rotation))
        return attend_packed(heads, packing.host_offsets, self.head_width, self.head_width**-0.5, 0.0, None)

    def _input(self, x: Tensor, half: int) -> tuple[Tensor, Array]:
        return self._converted(self._normalised(x, half) if self.norms_first else x)

    def _output(self, x: Tensor, product: Any, half: int) -> Tensor:
        summed = torch.empty_like(x, dtype=self.between if self.norms_first else torch.float32)
        rows.add(product, as_matrix(x), as_matrix(summed))
        return summed if self.norms_first else self._normalised(summed, half)

    def _normalised(self, x: Tensor, half: int) -> Tensor:
        result = torch.empty_like(x, dtype=self.between)
        rows.normalise(as_matrix(x), *self.norms[half], as_matrix(result))
        return result

    def _converted(self, x: Tensor) -> tuple[Tensor, Array]:
        if x.dtype == self.dtype:
            return x, np.ones(len(x), np.float32)
        result, scales = self._empty(*x.shape)
        rows.convert(as_matrix(x), as_matrix(result), scales)
        return result, scales

    def _empty(self, count: int, width: int) -> tuple[Tensor, Array]:
        return torch.empty(count, width, dtype=self.dtype), np.empty(count, np.float32)


class _Product:
    """Linear layers side by side, with any LoRA merged in."""

    def __init__(self, parts: list[Any], dtype: torch.dtype) -> None:
        weight = torch.cat(
            [p.weight + p.get_delta_weight("default") if hasattr(p, "lora_A") else p.weight for p in parts]
        ).detach()
        self.width, scales = len(weight), torch.ones(len(weight))
        if dtype == torch.int8:
            scales = weight.abs().amax(dim=1).clamp(min=1e-20) / 127
            weight = (weight / scales[:, None]).round()
        self.weight = weight.to(dtype if dtype != torch.int8 or has_int8() else torch.float32).T.contiguous()
        self.columns = as_matrix(torch.stack([scales, torch.cat([p.bias for p in parts])]))

    def __call__(self, x: Tensor, scales: Array) -> tuple[Array, Array, Array]:
        is_integer = self.weight.dtype == torch.int8
        raw = torch._int_mm(x, self.weight) if is_integer else matmul(x.to(self.weight.dtype), self.weight)
        return as_matrix(raw), scales, self.columns
