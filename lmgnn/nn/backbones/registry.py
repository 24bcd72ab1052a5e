"""Functions that build the GNN that a config names."""

from torch import nn

from lmgnn.config import Config, GNNConfig
from lmgnn.config.variants import resolve
from lmgnn.errors import UserError
from lmgnn.nn.backbones.base import Backbone, Shape


def build_backbone(shape: Shape, config: GNNConfig) -> Backbone:
    """Build the GNN for nodes or pairs."""
    gnn: Backbone = (config.backbone or resolve(str(config.spec.path)))(shape, config)
    name = type(gnn).__name__
    if getattr(gnn, "depth", 0) < 1:
        raise UserError(f"{name} must set self.depth to the number of hops that it sees, from 1.")
    if gnn.reads_hops != config.reads_hops:
        raise UserError(f"The entry of {name} needs loader='hops' if, and only if, it is a HopBackbone.")
    return gnn


def build_network(shape: Shape, config: Config) -> nn.Module:
    """Build the GNN of the run's task. That of whole graphs maps a `GraphBatch` to a `Readout`."""
    if not config.task_spec.pools:
        return build_backbone(shape, config.gnn)
    network: nn.Module = resolve(config.debias.spec.network)(shape, config.gnn, config.debias)
    return network
