"""The labels Y of a phase: gold labels on training nodes, and a teacher's predictions elsewhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.dataset import Examples
from lmgnn.data.targets import TargetType
from lmgnn.io.sharded import Array, Ref, ShardedArray, find_sorted


@dataclass(frozen=True)
class Labels:
    target: TargetType
    gold: Ref[Examples]
    teacher: ShardedArray | None = None  # its logits; without one, only the training nodes have labels
    temperature: float = 1.0
    pseudo_weight: float = 0.0
    visible: Ref[Array] | None = None  # the nodes that may get a pseudo-label, if not all
    stands_for: Ref[Array] | None = None  # [visible]: how many nodes each counts as, where they are a sample

    def rows(self) -> Array:
        """Return the indices of the examples that have a gold label or a pseudo-label."""
        if self.teacher is None or self.pseudo_weight == 0:
            return self.gold.get().rows
        return self.teacher.selection.indices() if self.visible is None else self.visible.get()

    @cached_property
    def prior(self) -> Array:
        """Return the mean training target [width], which for classes is each class's frequency."""
        labels = self.gold.get().labels
        if self.target.exclusive:
            return np.asarray(np.bincount(labels, minlength=self.target.width) / len(labels), np.float32)
        return self.target.targets(labels).nanmean(dim=0).numpy()

    def draw(self, random: np.random.Generator, ratio: float | None) -> Array:
        """Return `rows()`, shuffled, with at most `ratio` pseudo-labelled nodes for each gold one, if set."""
        nodes = random.permutation(self.rows())
        if ratio is None:
            return nodes
        is_gold = self.is_gold(nodes)
        drawn = nodes[is_gold | ((~is_gold).cumsum() <= ratio * is_gold.sum())]
        return random.permutation(drawn)

    def take(self, nodes: Array) -> Tensor:
        """Return the labels [nodes, width] of `nodes`.

        A pseudo-label is softmax(logits / T), the sigmoid, or the predicted number. It also replaces a
        missing label of a training node, which stays NaN without a teacher.
        """
        is_gold, rows = self._find(nodes)
        gold = self.target.targets(self.gold.get().labels[rows[is_gold]])
        if self.teacher is None:
            labels = torch.zeros(len(nodes), self.target.width)
        else:
            labels = self.target.expected(
                torch.from_numpy(self.teacher.take(nodes)).float(), self.temperature
            )
            gold = torch.where(gold.isnan(), labels[is_gold], gold)
        labels[is_gold] = gold
        return labels

    def filled(self, nodes: Array) -> Tensor:
        """Return the labels [nodes, width] for propagation, with NaN replaced by the prior."""
        labels = self.take(nodes)
        return (
            labels if self.target.exclusive else torch.where(labels.isnan(), torch.tensor(self.prior), labels)
        )

    def weights(self, batch: Array) -> Tensor:
        """Return loss weights [batch] that give (1 - w) * the gold mean + w * the pseudo-labelled mean.

        w is `pseudo_weight`.
        """
        is_gold = self.is_gold(batch)
        gold = (1 - self.pseudo_weight) / max(is_gold.sum(), 1)
        counts = np.ones(len(batch))
        if self.stands_for is not None:
            counts = self.stands_for.get()[np.searchsorted(self.rows(), batch)]
        pseudo = self.pseudo_weight * counts / max(counts[~is_gold].sum(), 1)
        return torch.tensor(np.where(is_gold, gold, pseudo), dtype=torch.float32)

    def is_gold(self, nodes: Array) -> Array:
        return self._find(nodes)[0]

    def _find(self, nodes: Array) -> tuple[Array, Array]:
        return find_sorted(self.gold.get().rows, nodes)
