"""What every GNN backbone offers, in its two families."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from lmgnn.graph.block import Block
from lmgnn.graph.propagation import propagate_sampled


class Backbone(nn.Module, ABC):
    depth: int  # how many hops it sees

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
