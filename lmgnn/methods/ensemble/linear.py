"""Logistic regression, with its penalty chosen on validation nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.targets import TargetType
from lmgnn.io.sharded import Array
from lmgnn.nn.linear import matmul

PENALTIES = (3, 0.3, 0.03, 0.003)  # on rows of about unit length, against the summed loss
Matrix = Any  # [nodes, width] in float32: NumPy's, or SciPy's sparse rows


@dataclass(frozen=True)
class Linear:
    weight: Array  # [width, classes]
    bias: Array

    def __call__(self, x: Matrix) -> Array:
        return np.asarray(_times(x, torch.tensor(self.weight)).numpy() + self.bias)


def fit_linear(x: Matrix, targets: Tensor, target: TargetType, judge: Callable[[Linear], float]) -> Linear:
    """Fit a linear model for each L2 penalty, and return the one that `judge` scores highest.

    Each fit starts from the previous one, and the search stops once the score falls.
    """
    centre, scale = np.zeros(x.shape[1], np.float32), 1.0
    if isinstance(x, np.ndarray):
        centre = x.mean(axis=0)
        scale = float(np.sqrt(x.var(axis=0).sum())) or 1.0
        x = (x - centre) / scale
    weight, bias = torch.zeros(x.shape[1], target.width), torch.zeros(target.width)
    members, scored = len(targets) * target.answers, list[tuple[float, Linear]]()
    for penalty in PENALTIES:

        def loss(penalty: float = penalty) -> Tensor:
            fit = target.losses(_Product.apply(x, weight) + bias, targets).mean()
            return fit + penalty / 2 / members * weight.square().sum()

        minimise(loss, [weight, bias], steps=40)
        unscaled = weight.detach().numpy() / scale
        model = Linear(unscaled, bias.detach().numpy() - centre @ unscaled)
        scored.append((judge(model), model))
        if scored[-1][0] < max(score for score, _ in scored) - 0.002:
            break
    return max(scored, key=lambda each: each[0])[1]


@torch.enable_grad()
def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], steps: int) -> None:
    """Minimise a convex `loss` by L-BFGS, updating `parameters` in place."""
    optimizer = torch.optim.LBFGS(
        [each.requires_grad_() for each in parameters],
        max_iter=steps,
        tolerance_change=1e-7,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value.detach()

    optimizer.step(evaluate)


def _times(x: Matrix, weight: Tensor) -> Tensor:
    return (
        matmul(torch.from_numpy(x), weight)
        if isinstance(x, np.ndarray)
        else torch.from_numpy(x @ weight.numpy())
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Matrix, weight: Tensor) -> Tensor:
        ctx.x = x
        return _times(x, weight.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        if isinstance(ctx.x, np.ndarray):  # this way round, the large matrix is not copied
            return None, matmul(gradients[0].T, torch.from_numpy(ctx.x)).T
        return None, _times(ctx.x.T, gradients[0])
