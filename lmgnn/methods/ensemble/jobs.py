"""Jobs for the baselines and the blend: linear models, label propagation and the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from lmgnn.data.dataset import Examples
from lmgnn.data.targets import TargetType
from lmgnn.graph.csr import Graph, View
from lmgnn.io.sharded import Array, Ref, ShardedArray, indices, split_rows
from lmgnn.methods.ensemble.label_propagation import Reach, propagate_labels, sums_around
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


def from_rows(worker: Worker, shard: range, inputs: Sequence[ShardedArray], model: Ref[Linear]) -> Array:
    return _half(model.get()(_joined(inputs, indices(shard))))


def fit_on_words(
    worker: Worker, texts: Sequence[pa.Array], examples: BaselineData
) -> tuple[Vocabulary, Linear]:
    """Fit a TF-IDF vocabulary and a linear model. `texts` holds the training and the validation texts."""
    train, valid = map(count_words, texts)
    vocabulary = Vocabulary.of(train, MAX_WORD_WEIGHTS // examples.target.width)
    return vocabulary, examples.fit(worker, vocabulary(train), vocabulary(valid))


def from_words(worker: Worker, texts: pa.Array, fitted: Ref[tuple[Vocabulary, Linear]]) -> Array:
    vocabulary, model = fitted.get()
    return _half(model(vocabulary(count_words(texts))))


def known_nodes(worker: Worker, nodes: Array, gold: Labels, inputs: Sequence[ShardedArray]) -> Known:
    return Known.of(nodes, gold.filled(nodes), gold.prior, _joined(inputs, nodes))


def from_nearest(
    worker: Worker, shard: range, inputs: Sequence[ShardedArray], known: Ref[Known]
) -> list[Array]:
    return known.get().shares(indices(shard), _joined(inputs, indices(shard)), worker.config.blend_nearest)


def propagate_label_columns(
    worker: Worker,
    columns: slice,
    graph: Ref[Graph],
    view: View,
    labels: Labels,
    reach: Reach,
    cut: list[range],
) -> list[Array]:
    """Run label propagation for the classes `columns`.

    Return a float16 tile [rows, columns] for each shard of the first decay, then of the next, and so on.
    """
    values = torch.cat([labels.filled(indices(shard))[:, columns].contiguous() for shard in cut])
    known = torch.zeros(len(values)).index_fill_(0, torch.tensor(labels.rows()), 1)
    values, known, prior = (t.to(worker.device) for t in (values, known, torch.tensor(labels.prior[columns])))
    shares = propagate_labels(graph.get(), view, values, known, reach, prior)
    return [tile for each in shares for tile in split_rows(each.half().cpu().numpy(), cut)]


def masses(worker: Worker, view: View, graph: Ref[Graph], labels: Labels, reach: Reach) -> list[Array]:
    """Return, for each decay, the total weight [nodes, 1] by which label propagation divides its sums."""
    known = (
        torch.zeros(graph.get().num_nodes).index_fill_(0, torch.tensor(labels.rows()), 1).to(worker.device)
    )
    sums = sums_around(graph.get(), view, known.new_empty(len(known), 0), known, reach)
    return [each.cpu().numpy() for each in sums]


def fit_weights(worker: Worker, valid: Examples, members: Members, leaders: list[str]) -> EnsembleWeights:
    assert worker.config.metric is not None
    return fit_ensemble_weights(members, leaders, valid, worker.config.metric, worker.config.blend_steps)


def average(worker: Worker, shard: range, logits: Sequence[ShardedArray]) -> Array:
    return np.asarray(np.mean([each.take(indices(shard)) for each in logits], axis=0))


def combine(worker: Worker, shard: range, members: Members, ensemble: EnsembleWeights) -> Array:
    return members.combined(indices(shard), ensemble)


def _joined(inputs: Sequence[ShardedArray], nodes: Array) -> Array:
    return np.concatenate([rows.take(nodes) for rows in inputs], axis=1, dtype=np.float32)


def _half(logits: Array) -> Array:
    return logits.clip(-1e4, 1e4).astype(np.float16)
