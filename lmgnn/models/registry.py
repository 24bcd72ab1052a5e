"""Backbones by their `gnn.name`."""

from collections.abc import Callable
from functools import partial

from torch import nn

from lmgnn.config import Config, GNNConfig
from lmgnn.errors import UserError
from lmgnn.models.backbone import Backbone, Shape
from lmgnn.models.convolutions import Convolutions, GCNLayer, SAGELayer
from lmgnn.models.gat import GAT, PlainGAT
from lmgnn.models.graph_network import ClusterNetwork, GraphNetwork
from lmgnn.models.hop_attention import GAMLP, SAGN
from lmgnn.models.revgat import RevGAT
from lmgnn.models.sign import SIGN
from lmgnn.models.subgraph_network import SubgraphNetwork

BACKBONES: dict[str, Callable[[Shape, GNNConfig], Backbone]] = {
    "sage": partial(Convolutions, SAGELayer),
    "gcn": partial(Convolutions, GCNLayer),
    "gat": GAT,
    "plain-gat": PlainGAT,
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


def build_network(shape: Shape, config: Config) -> nn.Module:
    """For whole graphs: from a `GraphBatch` to a `Readout`."""
    if config.debias.name == "ciga":
        return SubgraphNetwork(shape, config.gnn, config.debias)
    if config.debias.name == "stablegnn":
        return ClusterNetwork(shape, config.gnn, config.debias.clusters)
    return GraphNetwork(shape, config.gnn)
