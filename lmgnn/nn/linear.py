"""Matrix products in float32 through oneDNN. torch's usual library leaves AVX-512 unused on AMD's CPUs."""

from typing import Any

import torch
from torch import Tensor, nn

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
MIN_WORK = 2**22  # multiplications; oneDNN makes a plan for each new shape


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not _pays(x, self.weight):
            return super().forward(x)
        return _Product.apply(x, self.weight, self.bias)


def replace_linear(model: nn.Module) -> None:
    for part in model.modules():
        if type(part) is nn.Linear:
            part.__class__ = Linear


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return _Product.apply(a, b.T, None) if _pays(a, b.T) else a @ b


def _pays(x: Tensor, weight: Tensor) -> bool:
    is_usual = x.is_cpu and x.ndim == 2 and x.dtype == torch.float32
    return HAS_AVX512 and is_usual and len(weight) >= 16 and len(x) * weight.numel() >= MIN_WORK


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # oneDNN's fast kernels need matrices without gaps.
        x, weight = x.contiguous(), weight if weight.T.is_contiguous() else weight.contiguous()
        ctx.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), gradient, needs = ctx.saved_tensors, gradients[0].contiguous(), ctx.needs_input_grad
        return (
            matmul(gradient, weight) if needs[0] else None,
            matmul(gradient.T, x) if needs[1] else None,
            gradient.sum(dim=0) if needs[2] else None,
        )
