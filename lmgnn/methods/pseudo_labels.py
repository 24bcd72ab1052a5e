"""The labels Y that a phase learns from: gold on training nodes, a teacher's predictions elsewhere."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.dataset import Labelled
from lmgnn.store import Array, Rows, Stored
from lmgnn.tasks.node import NodeClassification


@dataclass(frozen=True)
class Labels:
    task: NodeClassification
    gold: Stored[Labelled]
    teacher: Rows | None = None  # its logits; without one, only the training nodes have labels
    temperature: float = 1.0
    pseudo_weight: float = 0.0

    def nodes(self) -> Array:
        """The nodes that have a label of either kind."""
        if self.teacher is None or self.pseudo_weight == 0:
            return self.gold.get().nodes
        return np.arange(self.teacher.num_rows)

    @property
    def prior(self) -> Array:
        """[classes]: the share of the training nodes that have each."""
        labels = self.gold.get().labels
        counts = (
            labels.sum(axis=0)
            if self.task.multilabel
            else np.bincount(labels, minlength=self.task.num_classes)
        )
        return np.asarray(counts / len(labels), np.float32)

    def draw(self, random: np.random.Generator, ratio: float | None) -> Array:
        """Those nodes, shuffled. With a `ratio`, only so many pseudo-labelled ones for each gold one."""
        nodes = random.permutation(self.nodes())
        if ratio is None:
            return nodes
        is_gold = self.is_gold(nodes)
        drawn = nodes[is_gold | ((~is_gold).cumsum() <= ratio * is_gold.sum())]
        return random.permutation(drawn)

    def take(self, nodes: Array) -> Tensor:
        """Y[nodes], [nodes, classes]. A pseudo-label is softmax(logits / T), or the sigmoid."""
        if self.teacher is None:
            labels = torch.zeros(len(nodes), self.task.num_classes)
        else:
            labels = self.task.probabilities(torch.from_numpy(self.teacher.take(nodes)) / self.temperature)
        is_gold, rows = self._find(nodes)
        labels[is_gold] = self.task.targets(self.gold.get().labels[rows[is_gold]])
        return labels

    def weights(self, batch: Array) -> Tensor:
        """[batch]: weights that turn a sum into (1 - w) * the gold nodes' mean + w * the others' mean."""
        is_gold = self.is_gold(batch)
        gold = (1 - self.pseudo_weight) / max(is_gold.sum(), 1)
        pseudo = self.pseudo_weight / max((~is_gold).sum(), 1)
        return torch.tensor(np.where(is_gold, gold, pseudo), dtype=torch.float32)

    def is_gold(self, nodes: Array) -> Array:
        return self._find(nodes)[0]

    def _find(self, nodes: Array) -> tuple[Array, Array]:
        gold = self.gold.get().nodes
        rows = np.searchsorted(gold, nodes).clip(max=len(gold) - 1)
        return gold[rows] == nodes, rows
