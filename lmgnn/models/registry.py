"""Backbones by their `gnn.name`."""

from collections.abc import Callable
from functools import partial

from lmgnn.config import GNNConfig
from lmgnn.models.backbone import Backbone
from lmgnn.models.convolutions import Convolutions, GCNLayer, SAGELayer
from lmgnn.models.sign import SIGN

BACKBONES: dict[str, Callable[[int, int, GNNConfig], Backbone]] = {
    "sage": partial(Convolutions, SAGELayer),
    "gcn": partial(Convolutions, GCNLayer),
    "sign": SIGN,
}


def build_backbone(inputs: int, outputs: int, config: GNNConfig) -> Backbone:
    return BACKBONES[config.name](inputs, outputs, config)
