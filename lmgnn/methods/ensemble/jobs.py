"""Jobs for the baselines and the blend: linear models, label propagation and the ensemble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.dataset import Examples
from lmgnn.data.targets import TargetType
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import CPU
from lmgnn.graph.propagation import is_large, sums_dtype, zero_rows
from lmgnn.inference.propagation import Columns
from lmgnn.io.sharded import Array, Ref, RowSource, Shard, ShardedArray, ShardedColumn, indices, rows_of
from lmgnn.methods.ensemble.label_propagation import Reach, as_shares, sources, sums_around, views_of
from lmgnn.methods.ensemble.linear import Linear, Matrix, fit_linear
from lmgnn.methods.ensemble.members import EnsembleWeights, Members, fit_ensemble_weights
from lmgnn.methods.ensemble.nearest import Known
from lmgnn.methods.ensemble.words import Vocabulary, count_words
from lmgnn.training.labels import Labels
from lmgnn.training.worker import Worker

MAX_NODES, MAX_CELLS, MAX_WORD_WEIGHTS = 50_000, 2**22, 2**22


@dataclass(frozen=True)
class BaselineData:
    """The training and validation examples of a baseline. A large split is subsampled."""

    target: TargetType
    train: Examples
    valid: Examples

    @classmethod
    def of(cls, target: TargetType, train: Examples, valid: Examples) -> "BaselineData":
        most = min(MAX_NODES, max(MAX_CELLS // target.width, 2000))
        return cls(target, train.sample(most), valid.sample(most))

    def fit(self, worker: Worker, train: Matrix, valid: Matrix) -> Linear:
        def judge(model: Linear) -> float:
            return self.target.merit(worker.config.metric, model(valid), self.valid.labels)

        return fit_linear(train, self.target.targets(self.train.labels), self.target, judge)


def fit_on_rows(worker: Worker, examples: BaselineData, inputs: Sequence[ShardedArray]) -> Linear:
    return examples.fit(worker, _joined(inputs, examples.train.rows), _joined(inputs, examples.valid.rows))


@dataclass(frozen=True)
class LinearRows:
    """The logits of a linear model. Computing them again is cheaper than storing them."""

    inputs: Sequence[RowSource]
    model: Ref[Linear]

    def take(self, nodes: Array) -> Array:
        return _half(self.model.get()(_joined(self.inputs, nodes)))


def fit_on_words(worker: Worker, examples: BaselineData, texts: ShardedColumn) -> tuple[Vocabulary, Linear]:
    """Fit a TF-IDF vocabulary and a linear model."""
    train, valid = (count_words(texts.take(part.rows)) for part in (examples.train, examples.valid))
    vocabulary = Vocabulary.of(train, MAX_WORD_WEIGHTS // examples.target.width)
    return vocabulary, examples.fit(worker, vocabulary(train), vocabulary(valid))


def from_words(
    worker: Worker, shard: Shard, texts: ShardedColumn, fitted: Ref[tuple[Vocabulary, Linear]]
) -> Array:
    vocabulary, model = fitted.get()
    return _half(model(vocabulary(count_words(texts.take(indices(shard))))))


def known_nodes(worker: Worker, nodes: Array, gold: Labels, inputs: Sequence[ShardedArray]) -> Known:
    return Known.of(nodes, gold.filled(nodes), gold.prior, _joined(inputs, nodes))


def from_nearest(
    worker: Worker, shard: Shard, inputs: Sequence[ShardedArray], known: Ref[Known]
) -> list[Array]:
    return known.get().shares(indices(shard), _joined(inputs, indices(shard)), worker.config.blend_nearest)


@dataclass(frozen=True)
class FilledLabels:
    """The rows of `Labels.filled`, which a large graph keeps in float16."""

    labels: Labels
    num_nodes: int

    def take(self, nodes: Array) -> Array:
        rows = self.labels.filled(nodes)
        return (rows.half() if is_large(self.num_nodes) else rows).numpy()


def propagate_label_columns(
    worker: Worker,
    block: Columns,
    shards: list[Shard],
    graph: Ref[Graph],
    labels: Labels,
    reach: Reach,
    with_masses: bool,
) -> Iterator[Array]:
    """Run label propagation for a block of classes.

    For each view and decay, yield the shares [rows, classes] of each shard in float16, and then any masses.
    """
    whole, prior = graph.get(), torch.tensor(labels.prior[block.span])
    for view, _ in views_of(whole.views, reach):
        for sums in sums_around(whole, view, _sources(worker, whole, block), reach, worker.report):
            sums = sums[:, : len(prior) + 1].cpu()
            yield from (as_shares(rows_of(sums, shard).float(), prior).half().numpy() for shard in shards)
            mass = sums[:, -1:] if block.span.start == 0 else sums[:, :0]  # every block finds the same
            yield from (rows_of(mass, shard).float().contiguous().numpy() for shard in shards if with_masses)
        del sums, mass


def _sources(worker: Worker, graph: Graph, block: Columns) -> Tensor:
    width = block.span.stop - block.span.start + 1
    x = zero_rows(graph.num_nodes, width, sums_dtype(graph.num_nodes), CPU)
    for nodes, values in block.rows():
        degrees = graph.offsets[nodes + 1] - graph.offsets[nodes]
        x[torch.tensor(nodes), :width] = sources(degrees, values.float(), torch.ones(len(nodes))).to(x.dtype)
    return x.to(worker.device)


def fit_weights(worker: Worker, valid: Examples, members: Members, leaders: list[str]) -> EnsembleWeights:
    assert worker.config.metric is not None
    return fit_ensemble_weights(members, leaders, valid, worker.config.metric, worker.config.blend_steps)


def average(worker: Worker, shard: Shard, logits: Sequence[ShardedArray]) -> Array:
    return np.asarray(np.mean([each.take(indices(shard)) for each in logits], axis=0))


def combine(
    worker: Worker, shard: Shard, members: Members, ensemble: EnsembleWeights, in_half: bool
) -> Array:
    logits = members.combined(indices(shard), ensemble)
    return _half(logits) if in_half else logits


def _joined(inputs: Sequence[RowSource], nodes: Array) -> Array:
    return np.concatenate([rows.take(nodes) for rows in inputs], axis=1, dtype=np.float32)


def _half(logits: Array) -> Array:
    return logits.clip(-1e4, 1e4).astype(np.float16)
