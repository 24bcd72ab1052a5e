"""The supervision pairs of a training step, and the graph that passes messages during that step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.config import Config
from lmgnn.graph.csr import Graph, pair_numbers
from lmgnn.graph.devices import to_device
from lmgnn.graph.negatives import NegativeSampler
from lmgnn.io.sharded import Array
from lmgnn.nn.backbones.base import Backbone
from lmgnn.training.labels import Labels
from lmgnn.training.objective import even_batches
from lmgnn.training.worker import Inputs


@dataclass(frozen=True)
class PairBatch:
    """A batch of examples, each of which is a labelled edge, or a link followed by its negatives."""

    ends: Array  # [examples, pairs, 2]
    targets: Tensor  # [examples, pairs, outputs]
    weights: Tensor  # [pairs]: over the global batch they sum to 1
    features: Array | None = None  # [examples, 1, width]

    def __getitem__(self, examples: Array) -> "PairBatch":
        features = None if self.features is None else self.features[examples]
        return PairBatch(self.ends[examples], self.targets[examples], self.weights, features)

    def loss(self, gnn: Backbone, states: Tensor, labels: Labels) -> Tensor:
        """Return the weighted sum of the losses, given `states` [nodes, width] of `np.unique(self.ends)`."""
        places = np.unique(self.ends, return_inverse=True)[1].reshape(self.ends.shape)
        logits = pair_logits(gnn, states, places, self.features)
        losses = labels.target.losses(
            logits.flatten(0, 1), to_device(self.targets.flatten(0, 1), logits.device)
        )
        return (losses.view(logits.shape[:2]) @ to_device(self.weights, logits.device)).sum()


def pair_logits(gnn: Backbone, states: Tensor, places: Array, features: Array | None) -> Tensor:
    """Return the logits [..., outputs] of the pairs `places` [..., 2], which index the rows of `states`."""
    ends = states.index_select(0, to_device(places.ravel(), states.device))
    u, v = ends.view(*places.shape, states.shape[1]).unbind(-2)
    return gnn.pair_head(u, v, None if features is None else to_device(features, states.device).float())


class Supervision(ABC):
    """A source of training pairs.

    `epoch` returns the global batches, `take` a batch's pairs, and `messages` its message-passing graph.
    """

    def __init__(self, config: Config, inputs: Inputs, labels: Labels) -> None:
        self.config, self.inputs, self.labels = config, inputs, labels
        self.graph = inputs.graph_for("train").get()

    @abstractmethod
    def epoch(self, random: np.random.Generator, size: int) -> list[Array]: ...

    @abstractmethod
    def take(self, batch: Array, key: int) -> PairBatch: ...

    @abstractmethod
    def messages(self, batch: Array) -> Graph: ...


class LabelledEdges(Supervision):
    """Supervision by edge labels.

    A labelled edge is known to exist, so it passes messages, but its label is not an input. Under a split by
    time, a batch stays within one period, whose graph has only the earlier edges.
    """

    def __init__(self, config: Config, inputs: Inputs, labels: Labels) -> None:
        super().__init__(config, inputs, labels)
        self.pairs = inputs.pairs

    def epoch(self, random: np.random.Generator, size: int) -> list[Array]:
        rows = random.permutation(self.labels.rows())
        periods = self.pairs.periods_of(rows)
        order = random.permutation(np.unique(periods))
        return [batch for period in order for batch in even_batches(rows[periods == period], size)]

    def messages(self, batch: Array) -> Graph:
        return self.inputs.graph_of_period(self.pairs.periods_of(batch)[0]).get()

    def take(self, batch: Array, key: int) -> PairBatch:
        pairs, weights = self.pairs, torch.tensor([1 / len(batch)])
        features = None if pairs.features is None else pairs.features[batch, None]
        return PairBatch(pairs.ends[batch, None], self.labels.take(batch)[:, None], weights, features)


class Links(Supervision):
    """Supervision for link prediction.

    Each epoch splits the linked pairs into random folds. While one fold is predicted, only the others pass
    messages. A batch is [pairs, 3]: the pair's index, the seed of the epoch's split, and the fold.
    """

    def __init__(self, config: Config, inputs: Inputs, labels: Labels) -> None:
        super().__init__(config, inputs, labels)
        src = self.graph.neighbours
        dst = self.graph.targets
        self.visible = inputs.structure.get().visible
        _, firsts, self.pair_of_edge, counts = np.unique(pair_numbers(src, dst), True, True, True)
        self.ends, self.both_ways = np.stack([src[firsts], dst[firsts]], axis=1), counts > 1
        self.trained = np.arange(len(firsts))
        if self.visible is not None:
            self.trained = np.flatnonzero(np.isin(src[firsts], self.visible))
        self.negatives = NegativeSampler(self.graph, self.visible, inputs.structure.get().sides)
        self._last: tuple[list[int], Graph] = [], self.graph
        self._split: tuple[int, list[Array], Array] | None = None

    def epoch(self, random: np.random.Generator, size: int) -> list[Array]:
        seed = int(random.integers(2**62))
        return [
            np.column_stack([batch, np.full((len(batch), 2), (seed, number))])
            for number, fold in enumerate(self._folds(seed)[0])
            for batch in even_batches(fold, size)
        ]

    def take(self, batch: Array, key: int) -> PairBatch:
        """Return the batch's links, each with its sampled negatives.

        Negatives avoid only the training edges. Avoiding held-out edges too would leak them.
        """
        random, count, links = np.random.default_rng(key), self.config.link.negatives, self.ends[batch[:, 0]]
        turned = self.both_ways[batch[:, 0]] & (random.random(len(links)) < 0.5)
        links[turned] = links[turned, ::-1]
        negatives = self.negatives.corrupt(links.repeat(count, axis=0), random).reshape(-1, count, 2)
        targets = torch.tensor([1.0, *[0.0] * count])[:, None].expand(len(links), -1, -1)
        weights = torch.tensor([1, *[1 / count] * count]) / (2 * len(links))
        return PairBatch(np.concatenate([links[:, None], negatives], axis=1), targets, weights)

    def messages(self, batch: Array) -> Graph:
        if (fold := batch[0, 1:].tolist()) != self._last[0]:
            self._last = fold, self.graph.only(self._folds(fold[0])[1] != fold[1])
        return self._last[1]

    def _folds(self, seed: int) -> tuple[list[Array], Array]:
        """Return the pairs of each fold, and the fold of each edge, or -1. They are drawn once an epoch."""
        if self._split is None or self._split[0] != seed:
            shuffled = np.random.default_rng(seed).permutation(self.trained)
            folds = np.array_split(shuffled, min(self.config.link.folds, len(shuffled)))
            of_pairs = np.full(len(self.ends), -1, np.min_scalar_type(-len(folds)))
            for number, fold in enumerate(folds):
                of_pairs[fold] = number
            self._split = seed, folds, of_pairs[self.pair_of_edge]
        return self._split[1:]


def supervision(config: Config, inputs: Inputs, labels: Labels) -> Supervision:
    return (Links if config.task == "link" else LabelledEdges)(config, inputs, labels)
