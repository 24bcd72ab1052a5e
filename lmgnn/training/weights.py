"""Weights as NumPy arrays, which the object store shares without a copy."""

from collections.abc import Mapping

import torch
from torch import Tensor

from lmgnn.io.sharded import Array

Weights = dict[str, Array]


def export(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.to("cpu", copy=True).contiguous().numpy() for name, tensor in tensors.items()}


def restore(tensors: Mapping[str, Tensor], weights: Weights) -> None:
    for name, array in weights.items():
        tensors[name].copy_(torch.tensor(array))


def under(prefix: str, weights: Weights) -> Weights:
    """Return the weights whose names start with `prefix` and a dot, with that part removed."""
    return {
        name.removeprefix(f"{prefix}."): w for name, w in weights.items() if name.startswith(f"{prefix}.")
    }
