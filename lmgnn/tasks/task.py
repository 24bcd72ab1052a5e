"""The base class of tasks, which decide how a run trains, predicts and saves once its data is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import pyarrow as pa

from lmgnn.artifacts.node_file import EMBEDDING, TIME
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import embedding_tables, predicted
from lmgnn.artifacts.writer import RunArrays
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Dataset
from lmgnn.data.splits.splitters import Split
from lmgnn.distributed.group import Group
from lmgnn.inference import forward
from lmgnn.io.sharded import Array, ShardedArray, row_shards
from lmgnn.nn.backbones.base import Shape
from lmgnn.training.encoder_objective import EncoderObjective
from lmgnn.training.labels import Labels
from lmgnn.training.loop import Objective
from lmgnn.training.worker import GNNState, Inputs


class Task(ABC):
    """One run's task, on the driver. `config.variants.TASKS` names the subclasses."""

    objective: ClassVar[type[Objective]]  # of the GNN phase, built from a worker and a `GNNJob`
    has_baselines: ClassVar[bool] = False  # text alone and label propagation, which the blend also needs

    def __init__(self, group: Group, data: Dataset, inputs: Inputs, gold: Labels) -> None:
        self.group, self.config, self.data, self.inputs, self.gold = group, group.config, data, inputs, gold

    @property
    def encoder_objective(self) -> type[EncoderObjective]:
        """Return the objective with which the run's method tunes the encoder on this task."""
        kind: type[EncoderObjective] = resolve(self.config.method_spec.objectives[self.config.task_spec.unit])
        return kind

    def shape(self, inputs: int) -> Shape:
        """Return the widths of a GNN that reads `inputs` numbers for each node."""
        features = self.data.graph.edge_features
        return Shape(
            inputs, self.gold.task.width, 0 if features is None else features.shape[1], self.data.regression
        )

    @abstractmethod
    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        """Return the logits [examples, outputs], from the nodes' embeddings or their hops."""

    def predict_without_edges(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        """Return the logits with each node as its own only neighbour."""
        return forward.without_edges(self.group, gnn, x)

    def arrays_to_save(self, model: Model) -> RunArrays:
        """Return the arrays that the run folder holds besides the weights and the predictions."""
        data, columns = self.data, {EMBEDDING: model.vectors} | (model.blend.smoothed if model.blend else {})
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
        return predicted(self.gold.task, self.data.classes, logits)
