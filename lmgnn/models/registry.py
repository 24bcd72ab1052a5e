"""Backbones by their `gnn.name`."""

from collections.abc import Callable
from functools import partial

from lmgnn.config import GNNConfig
from lmgnn.errors import UserError
from lmgnn.models.backbone import Backbone, Shape
from lmgnn.models.convolutions import Convolutions, GCNLayer, SAGELayer
from lmgnn.models.gat import GAT
from lmgnn.models.hop_attention import GAMLP, SAGN
from lmgnn.models.revgat import RevGAT
from lmgnn.models.sign import SIGN

BACKBONES: dict[str, Callable[[Shape, GNNConfig], Backbone]] = {
    "sage": partial(Convolutions, SAGELayer),
    "gcn": partial(Convolutions, GCNLayer),
    "gat": GAT,
    "revgat": RevGAT,
    "sign": SIGN,
    "gamlp": GAMLP,
    "sagn": SAGN,
}


def build_backbone(shape: Shape, config: GNNConfig) -> Backbone:
    gnn = (config.backbone or BACKBONES[config.name])(shape, config)
    if getattr(gnn, "depth", 0) < 1:
        raise UserError(
            f"{type(gnn).__name__} must set self.depth to the number of hops that it sees, from 1."
        )
    return gnn
