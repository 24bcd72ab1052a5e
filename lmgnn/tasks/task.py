"""The base class of tasks, which decide how a run reads its examples, trains, predicts and saves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.node_file import EMBEDDING, TIME, numbered
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import ShardedTable, embedding_table, predicted
from lmgnn.artifacts.writer import RunArrays
from lmgnn.config import ERRORS, Config, Metric
from lmgnn.config.metrics import SCORES
from lmgnn.config.variants import resolve
from lmgnn.data.assembly import Builder
from lmgnn.data.dataset import Examples
from lmgnn.data.metrics import is_rankable
from lmgnn.data.splits.splitters import NO_SPLIT, Split
from lmgnn.data.store import Manifest
from lmgnn.data.targets import TargetType
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.inference import forward
from lmgnn.io.sharded import Array, Ref, Selection, Shard, ShardedArray, find_sorted, indices
from lmgnn.nn.backbones.base import Shape
from lmgnn.tasks.request import Request
from lmgnn.training.encoder_objective import EncoderObjective
from lmgnn.training.labels import Labels
from lmgnn.training.objective import Objective
from lmgnn.training.worker import GNNState, Inputs


@dataclass(frozen=True)
class Predictions:
    """The rows of predictions.parquet, which any process can make."""

    inputs: Inputs
    target: TargetType
    classes: pa.Array
    splits: list[Ref[Examples]]  # in the order of `Split`
    logits: ShardedArray

    def __call__(self, shard: Shard) -> pa.Table:
        rows, names = indices(shard), pa.array([*Split._fields, "none"])
        parts = np.full(len(rows), NO_SPLIT)
        for number, part in enumerate(self.splits):
            parts[find_sorted(part.get().rows, rows)[0]] = number
        return pa.table(self.id_columns(rows) | self.output_columns(rows) | {"split": names.take(parts)})

    def id_columns(self, rows: Array) -> dict[str, pa.Array]:
        assert self.inputs.ids is not None
        return {"id": self.inputs.ids.take(rows)}

    def output_columns(self, rows: Array) -> dict[str, pa.Array]:
        return predicted(self.target, self.classes, self.logits.take(rows))


class Task(ABC):
    """One run's task, on the driver. `config.variants.TASKS` names the subclasses."""

    builder: ClassVar[type[Builder]]  # of its examples
    request: ClassVar[type[Request]]  # what a saved model answers
    objective: ClassVar[type[Objective]]  # of the GNN phase, built from a worker and a `GNNJob`
    has_baselines: ClassVar[bool] = False  # text alone and label propagation, which the blend also needs
    predictions: ClassVar[type[Predictions]] = Predictions

    def __init__(
        self,
        group: Group,
        data: Manifest,
        inputs: Inputs,
        gold: Labels,
        predicted: Selection,
        passed_on: ShardedArray | None,
    ) -> None:
        """`predicted` names the examples to predict, and `passed_on` is the second result of `votes_of`."""
        self.group, self.config, self.data, self.inputs, self.gold = group, group.config, data, inputs, gold
        self.predicted, self.passed_on = predicted, passed_on

    @classmethod
    def metrics(cls, data: Manifest) -> list[Metric]:
        """List the metrics that a run on `data` reports."""
        return list(ERRORS if data.regression else SCORES)

    @classmethod
    def check_metric(cls, metric: Metric, data: Manifest) -> None:
        if metric not in (fitting := cls.metrics(data)):
            raise UserError(
                f"The metric {metric} does not fit these labels. Choose from {', '.join(fitting)}."
            )

    @property
    def encoder_objective(self) -> type[EncoderObjective]:
        """Return the objective with which the run's method tunes the encoder on this task."""
        kind: type[EncoderObjective] = resolve(self.config.method_spec.objectives[self.config.task_spec.unit])
        return kind

    def shape(self, inputs: int) -> Shape:
        """Return the widths of a GNN that reads `inputs` numbers for each node."""
        return Shape(inputs, self.gold.target.width, self.data.widths["edges"], self.data.regression)

    @abstractmethod
    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        """Return the logits [examples, outputs], from the nodes' embeddings or their hops."""

    def predict_without_edges(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        """Return the logits with each node as its own only neighbour."""
        return forward.without_edges(self.group, gnn, x, self.predicted)

    def arrays_to_save(self, model: Model) -> RunArrays:
        """Return the arrays that the run folder holds besides the weights and the predictions."""
        columns = {numbered(EMBEDDING, n): each.vectors for n, each in enumerate(model.by_embeddings)}
        columns |= model.blend.smoothed if model.blend else {}
        if self.inputs.times is not None:
            columns[TIME] = self.inputs.times
        nodes = self.predicted if self.data.labels_nodes else model.vectors.selection
        return RunArrays(
            self._embeddings(nodes, model.vectors, model.gnn.shape), dict(self.data.scalings), columns
        )

    def _embeddings(self, rows: Selection, vectors: ShardedArray, shape: Shape | None = None) -> ShardedTable:
        ids = self.inputs.ids
        assert ids is not None
        return ShardedTable(
            rows.shards(),
            lambda shard: embedding_table(ids.take(indices(shard)), vectors.take(indices(shard)), shape),
        )


def task_class(config: Config) -> type[Task]:
    kind: type[Task] = resolve(config.task_spec.path)
    return kind


def choose_metric(config: Config, data: Manifest) -> Metric:
    """Return the config's metric, or else the dataset's or a default. Raise if it does not fit the labels."""
    usual = "rmse" if data.regression else "roc_auc" if data.multilabel else "accuracy"
    metric = config.metric or data.metric or usual
    task_class(config).check_metric(metric, data)
    if metric in ("roc_auc", "average_precision") and not is_rankable(data.valid.labels):
        raise UserError(
            f"{metric} needs validation examples with and without some label. Set metric=micro_f1."
        )
    return metric
