"""Weights as NumPy arrays, which the object store shares without a copy."""

import torch
from torch import nn

from lmgnn.store import Array

Weights = dict[str, Array]


def export(module: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def export_tuned(module: nn.Module) -> Weights:
    """Only what training changes. Of an encoder, the rest can be loaded again."""
    return {name: p.detach().cpu().numpy().copy() for name, p in module.named_parameters() if p.requires_grad}


def restore(module: nn.Module, weights: Weights) -> None:
    state = module.state_dict()
    for name, array in weights.items():
        state[name].copy_(torch.tensor(array))
