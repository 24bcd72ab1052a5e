"""The base class of tasks, which decide how a run reads its examples, trains, predicts and saves."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import pyarrow as pa

from lmgnn.artifacts.node_file import EMBEDDING, TIME, numbered
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import embedding_tables, predicted
from lmgnn.artifacts.writer import RunArrays
from lmgnn.config import ERRORS, Config, Metric
from lmgnn.config.metrics import SCORES
from lmgnn.config.variants import resolve
from lmgnn.data.assembly import Builder
from lmgnn.data.dataset import Dataset
from lmgnn.data.metrics import is_rankable
from lmgnn.data.splits.splitters import Split
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.inference import forward
from lmgnn.io.sharded import Array, ShardedArray, row_shards
from lmgnn.nn.backbones.base import Shape
from lmgnn.tasks.request import Request
from lmgnn.training.encoder_objective import EncoderObjective
from lmgnn.training.labels import Labels
from lmgnn.training.objective import Objective
from lmgnn.training.worker import GNNState, Inputs


class Task(ABC):
    """One run's task, on the driver. `config.variants.TASKS` names the subclasses."""

    builder: ClassVar[type[Builder]]  # of its examples
    request: ClassVar[type[Request]]  # what a saved model answers
    objective: ClassVar[type[Objective]]  # of the GNN phase, built from a worker and a `GNNJob`
    has_baselines: ClassVar[bool] = False  # text alone and label propagation, which the blend also needs

    def __init__(self, group: Group, data: Dataset, inputs: Inputs, gold: Labels) -> None:
        self.group, self.config, self.data, self.inputs, self.gold = group, group.config, data, inputs, gold

    @classmethod
    def metrics(cls, data: Dataset) -> list[Metric]:
        """List the metrics that a run on `data` reports."""
        return list(ERRORS if data.regression else SCORES)

    @classmethod
    def check_metric(cls, metric: Metric, data: Dataset) -> None:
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
        features = self.data.graph.edge_features
        return Shape(
            inputs, self.gold.target.width, 0 if features is None else features.shape[1], self.data.regression
        )

    @abstractmethod
    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        """Return the logits [examples, outputs], from the nodes' embeddings or their hops."""

    def predict_without_edges(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        """Return the logits with each node as its own only neighbour."""
        return forward.without_edges(self.group, gnn, x)

    def arrays_to_save(self, model: Model) -> RunArrays:
        """Return the arrays that the run folder holds besides the weights and the predictions."""
        data, columns = (
            self.data,
            {numbered(EMBEDDING, n): each.vectors for n, each in enumerate(model.by_embeddings)},
        )
        columns |= model.blend.smoothed if model.blend else {}
        if data.times is not None:
            columns[TIME] = ShardedArray.of(data.times[:, None])
        return RunArrays(embedding_tables(data.ids, model.vectors, model.gnn.shape), data.arrays(), columns)

    def prediction_tables(self, logits: ShardedArray) -> Iterator[pa.Table]:
        """Yield predictions.parquet, one shard at a time."""
        data, names = self.data, pa.array([*Split._fields, "none"])
        parts = Split(data.train.rows, data.valid.rows, data.test.rows).parts(logits.num_rows)
        for shard, own in zip(row_shards(logits.num_rows), logits, strict=True):
            rows = slice(shard.start, shard.stop)
            yield pa.table(
                self.id_columns(rows) | self.output_columns(rows, own) | {"split": names.take(parts[rows])}
            )

    def id_columns(self, rows: slice) -> dict[str, pa.Array]:
        return {"id": self.data.ids[rows]}

    def output_columns(self, rows: slice, logits: Array) -> dict[str, pa.Array]:
        return predicted(self.gold.target, self.data.classes, logits)


def task_class(config: Config) -> type[Task]:
    kind: type[Task] = resolve(config.task_spec.path)
    return kind


def choose_metric(config: Config, data: Dataset) -> Metric:
    """Return the config's metric, or else the dataset's or a default. Raise if it does not fit the labels."""
    usual = "rmse" if data.regression else "roc_auc" if data.multilabel else "accuracy"
    metric = config.metric or data.metric or usual
    task_class(config).check_metric(metric, data)
    if metric in ("roc_auc", "average_precision") and not is_rankable(data.valid.labels):
        raise UserError(
            f"{metric} needs validation examples with and without some label. Set metric=micro_f1."
        )
    return metric
