"""What every GNN backbone offers, in its two families."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.graph.block import Block
from lmgnn.graph.propagation import propagate_sampled
from lmgnn.models.layers import mlp


@dataclass(frozen=True)
class Shape:
    inputs: int
    outputs: int
    edge_features: int = 0


class Backbone(nn.Module, ABC):
    depth: int  # how many hops it sees

    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__()
        if config.label_hops:
            self.label_input = mlp(len(config.label_hops) * shape.outputs, shape.outputs, 2, config)

    def from_votes(self, votes: Tensor) -> Tensor:
        """[nodes, label hops, outputs] -> a term to add to the logits.

        It is added after all message passing, so a neighbour's votes cannot bring a node's label back to it.
        """
        return self.label_input(votes.flatten(1))

    @abstractmethod
    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        """[sources of the first block, width] -> [targets of the last block, outputs]."""

    def alone(self, x: Tensor) -> Tensor:
        """The pass without message passing: the same weights, as if a node's only neighbour were itself."""
        logits: Tensor = self(x, [Block.self_loops(len(x), x.device)] * self.depth)
        return logits


class LayeredBackbone(Backbone):
    """Passes messages in each layer. Trained on subgraphs, and inferred exactly, one layer at a time."""

    @abstractmethod
    def layer(self, index: int, x: Tensor, block: Block) -> Tensor:
        """[sources, width of this layer] -> [targets, width of the next]."""

    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        for index, block in enumerate(blocks):
            x = self.layer(index, x, block)
        return x


class HopBackbone(Backbone):
    """Reads X, PX, ..., P^depth X, which are computed ahead, so that a batch needs only its own rows."""

    @abstractmethod
    def from_hops(self, hops: Tensor) -> Tensor:
        """[nodes, depth + 1, width] -> [nodes, outputs]."""

    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        return self.from_hops(propagate_sampled(blocks, x))
