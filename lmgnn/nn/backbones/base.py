"""What every GNN backbone offers, in its two families."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.errors import UserError
from lmgnn.graph.block import Block
from lmgnn.graph.propagation import propagate_sampled
from lmgnn.nn.layers import mlp
from lmgnn.nn.pair_heads import PairHead

VOTE_FLOOR = 0.02  # a label that no neighbour has is unlikely, not impossible
VOTE_WEIGHT = 0.6  # at first, over all hops


@dataclass(frozen=True)
class Shape:
    inputs: int
    outputs: int  # of a node or a graph. Under a head for pairs, the width of a node's state.
    edge_features: int = 0
    regression: bool = False
    pair_outputs: int = 0
    pair_features: int = 0
    symmetric: bool = True
    embedding_width: int = 0  # the first inputs come from the encoder,
    embedding_gain: float = 1.0  # and are so many times its own output


class Backbone(nn.Module, ABC):
    depth: int  # how many hops it sees
    reads_hops: ClassVar[bool] = False
    mean_vote_term: (
        Tensor  # [outputs], over the training nodes; it stands in for the votes in `forward_without_edges`
    )

    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__()
        self.shape = shape
        if shape.pair_outputs:
            self.pair_head = PairHead(shape.pair_outputs, shape.pair_features, shape.symmetric, config)
        self.register_buffer("mean_vote_term", torch.zeros(shape.outputs))
        if hops := len(config.label_hops):
            self.label_input = mlp(hops * shape.outputs, shape.outputs, 2, config)
            self.vote_weights = nn.Parameter(torch.full((hops, 1), VOTE_WEIGHT / hops))

    def from_votes(self, votes: Tensor) -> Tensor:
        """[nodes, label hops, outputs] -> a term for the logits: MLP(v) + sum_k w_k log(v_k + floor).

        It is added after all message passing, so a neighbour's votes cannot bring a node's label back to it.
        """
        heard = votes if self.shape.regression else (votes + VOTE_FLOOR).log()
        return self.label_input(votes.flatten(1)) + (self.vote_weights * heard).sum(dim=1)

    @abstractmethod
    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        """[sources of the first block, width] -> [targets of the last block, outputs]."""

    def remove_head(self) -> None:
        """From now on, give the last hidden layer in place of the outputs, if there is one."""

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        """The dropout whose input is the last hidden layer, and the linear map that goes on from there."""
        raise UserError(f"This debias.name needs {type(self).__name__} to have a method last_hidden().")

    def forward_without_edges(self, x: Tensor) -> Tensor:
        """The pass without message passing: the same weights, as if a node's only neighbour were itself."""
        return self._forward_without_edges(x) + self.mean_vote_term

    def _forward_without_edges(self, x: Tensor) -> Tensor:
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

    reads_hops = True

    @abstractmethod
    def from_hops(self, hops: Tensor) -> Tensor:
        """[nodes, depth + 1, width] -> [nodes, outputs]."""

    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        return self.from_hops(propagate_sampled(blocks, x))
