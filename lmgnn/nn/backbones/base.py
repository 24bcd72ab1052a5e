"""The base classes of node-level GNNs: `Backbone`, and its subclasses `LayeredBackbone` and `HopBackbone`."""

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
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import mlp
from lmgnn.nn.pair_heads import PairHead

VOTE_FLOOR = 0.02  # keeps the log finite for a label that no neighbour has
VOTE_WEIGHT = 0.6  # the initial sum of the vote weights over all hops


@dataclass(frozen=True)
class Shape:
    """The input and output widths that a run's data and task require of a GNN.

    Attributes:
        inputs: The width of a node's input: its embedding, followed by any numeric features.
        outputs: The number of outputs for a node or a graph. In an edge or link task, the width of the node
            states that the pair head reads.
        edge_features: The width of an edge's features, or 0 if there are none.
        regression: Whether the outputs are numeric targets instead of logits.
        pair_outputs: The number of outputs for a pair of nodes, or 0 if the task needs no pair head.
        pair_features: The width of a pair's own features, which the pair head reads.
        symmetric: Whether the pair head gives (u, v) and (v, u) the same outputs.
        embedding_width: How many of the leading input columns come from the encoder.
        embedding_gain: The factor by which those columns were multiplied (`Encoder.gain`).
    """

    inputs: int
    outputs: int
    edge_features: int = 0
    regression: bool = False
    pair_outputs: int = 0
    pair_features: int = 0
    symmetric: bool = True
    embedding_width: int = 0
    embedding_gain: float = 1.0


class Backbone(nn.Module, ABC):
    """A GNN that computes an output for each node.

    To write one, subclass `LayeredBackbone` or `HopBackbone`, call `super().__init__(shape, config)` and set
    `self.depth`. This class adds the pair head and the weights for label votes where the run needs them.

    Args:
        shape: The widths of the inputs and outputs.
        config: The run's `gnn` settings, such as `hidden`, `layers` and `dropout`.

    Attributes:
        depth: The number of hops that the GNN reads, at least 1. `forward` gets one block for each.
        reads_hops: Whether the GNN reads precomputed hops, as a `HopBackbone` does.
        mean_vote_term: The mean [outputs] of `from_votes` over the training nodes. It replaces the votes in
            `forward_without_edges`.
    """

    depth: int
    reads_hops: ClassVar[bool] = False
    mean_vote_term: Tensor

    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__()
        self.shape = shape
        if shape.pair_outputs:
            self.pair_head = PairHead(shape.pair_outputs, shape.pair_features, shape.symmetric, config)
        self.register_buffer("mean_vote_term", torch.zeros(shape.outputs))
        if hops := len(config.label_hops):
            self.label_dropout = Dropout(config.label_dropout)
            self.label_input = mlp(hops * shape.outputs, shape.outputs, config.label_layers, config)
            self.vote_weights = nn.Parameter(torch.full((hops, 1), VOTE_WEIGHT / hops))

    def from_votes(self, votes: Tensor) -> Tensor:
        """Return the term [nodes, outputs] that label votes add to the logits.

        `votes` [nodes, label hops, outputs] are the propagated training labels v. The term is
        MLP(v) + sum_k w_k log(v_k + floor), with v_k in place of the log for regression. It is added after
        all message passing, so that a neighbour's votes cannot leak a node's label back to it.
        """
        heard = votes if self.shape.regression else (votes + VOTE_FLOOR).log()
        return self.label_input(self.label_dropout(votes.flatten(1))) + (self.vote_weights * heard).sum(dim=1)

    @abstractmethod
    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        """Return the outputs [targets of the last block, outputs].

        Args:
            x: The node inputs [sources of the first block, inputs].
            blocks: One bipartite graph for each hop, outermost first. A block's targets are its first
                sources, and are the sources of the next block.
        """

    def remove_head(self) -> None:
        """Make the GNN return its last hidden layer instead of its outputs. The default does nothing."""

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        """Return the dropout whose input is the last hidden layer, and the linear layer after it.

        Only the debiasing methods that read the hidden layer need this.
        """
        raise UserError(f"This debias.name needs {type(self).__name__} to have a method last_hidden().")

    def forward_without_edges(self, x: Tensor) -> Tensor:
        """Map `x` [nodes, inputs] to [nodes, outputs], with each node as its own only neighbour."""
        return self._forward_without_edges(x) + self.mean_vote_term

    def _forward_without_edges(self, x: Tensor) -> Tensor:
        logits: Tensor = self(x, [Block.self_loops(len(x), x.device)] * self.depth)
        return logits


class LayeredBackbone(Backbone):
    """A GNN that passes messages in each layer.

    It is trained on sampled subgraphs or the whole graph. Inference is exact and runs one layer at a time. A
    subclass takes `shape` and `config` as `Backbone` does, sets `depth` to its number of layers and
    implements `layer`.
    """

    @abstractmethod
    def layer(self, index: int, x: Tensor, block: Block) -> Tensor:
        """Apply one layer, and return [targets of `block`, width of the next layer].

        Args:
            index: The layer's number, from 0 to `depth - 1`. The last layer returns `shape.outputs` columns.
            x: The layer's input [sources of `block`, width]. The targets are the first `block.num_targets`
                rows.
            block: The edges to pass messages over. `block.sum(x)` and `block.mean(x)` aggregate along them.
        """

    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        for index, block in enumerate(blocks):
            x = self.layer(index, x, block)
        return x


class HopBackbone(Backbone):
    """A GNN that reads the propagated features X, PX, ..., P^depth X, where P averages over neighbours.

    The hops are precomputed, so a batch needs only its own rows. A subclass takes `shape` and `config` as
    `Backbone` does, sets `depth` to its number of hops and implements `from_hops`.
    """

    reads_hops = True

    @abstractmethod
    def from_hops(self, hops: Tensor) -> Tensor:
        """Return the outputs [nodes, outputs].

        Args:
            hops: The propagated features [nodes, depth + 1, inputs]. `hops[:, k]` holds the rows of P^k X.
        """

    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        return self.from_hops(propagate_sampled(blocks, x))
