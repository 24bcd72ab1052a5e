"""The task classes for `task=edge` and `task=link`."""

from dataclasses import replace
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.node_file import STATE
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import linked
from lmgnn.artifacts.writer import RunArrays
from lmgnn.config import Metric
from lmgnn.config.metrics import SCORES
from lmgnn.data.assembly import Builder
from lmgnn.data.dataset import Dataset
from lmgnn.errors import UserError
from lmgnn.inference import forward
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.nn.backbones.base import Shape
from lmgnn.tasks.pairs.examples import EdgeBuilder, LinkBuilder
from lmgnn.tasks.pairs.forward import predict_pairs
from lmgnn.tasks.pairs.objectives import PairObjective
from lmgnn.tasks.pairs.request import EdgeRequest, LinkRequest
from lmgnn.tasks.request import Request
from lmgnn.tasks.task import Task
from lmgnn.training.worker import GNNState

OF_LINKS = ["roc_auc", "average_precision", "mrr", "hits@20", "hits@50", "hits@100"]


class EdgeTask(Task):
    builder: ClassVar[type[Builder]] = EdgeBuilder
    request: ClassVar[type[Request]] = EdgeRequest
    objective = PairObjective

    def shape(self, inputs: int) -> Shape:
        return replace(
            super().shape(inputs),
            outputs=self.config.gnn.hidden,
            regression=False,
            pair_outputs=self.gold.target.width,
            pair_features=0 if self.inputs.pairs.features is None else self.inputs.pairs.features.shape[1],
            symmetric=self.config.gnn.symmetric and not self.config.data.directed,
        )

    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        states = cache(lambda graph: forward.of_nodes(self.group, gnn, graph, x))
        return predict_pairs(
            self.group, gnn, self.inputs.structure, lambda period: states(self.inputs.graph_of_period(period))
        )

    def predict_without_edges(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        states = super().predict_without_edges(gnn, x)
        return predict_pairs(self.group, gnn, self.inputs.structure, lambda period: states)

    def id_columns(self, rows: slice) -> dict[str, pa.Array]:
        src, dst = map(self.data.ids.take, self.inputs.pairs.ends[rows].T.copy())
        return {"src": src, "dst": dst}


class LinkTask(EdgeTask):
    builder, request = LinkBuilder, LinkRequest

    @classmethod
    def metrics(cls, data: Dataset) -> list[Metric]:
        return [each for each in OF_LINKS if _has_negatives_for(each, data)]

    @classmethod
    def check_metric(cls, metric: Metric, data: Dataset) -> None:
        if not data.metric and not _has_negatives_for(metric, data):
            raise UserError(f"There are too few negatives for {metric}. Raise link.eval_negatives.")
        if metric not in SCORES and "@" not in metric:
            super().check_metric(metric, data)

    def shape(self, inputs: int) -> Shape:
        return replace(super().shape(inputs), symmetric=not self.config.data.directed)

    def arrays_to_save(self, model: Model) -> RunArrays:
        """Return the arrays of an edge task, plus each node's state for suggesting new links."""
        if model.predictor == "gnn":
            states = forward.of_nodes(self.group, model.gnn, self.inputs.graph, model.vectors)
        else:
            states = forward.without_edges(self.group, model.gnn, model.vectors)
        saved = super().arrays_to_save(model)
        return replace(saved, node_columns={**saved.node_columns, STATE: states})

    def output_columns(self, rows: slice, logits: Array) -> dict[str, pa.Array]:
        return linked(logits) | {"is_link": self._is_link[rows]}

    @cached_property
    def _is_link(self) -> Array:
        is_link = np.zeros(self.data.num_examples, bool)
        for part in (self.data.valid, self.data.test):
            is_link[part.rows] = part.labels[:, 0]
        return is_link


def _has_negatives_for(metric: Metric, data: Dataset) -> bool:
    """Return whether there are enough negatives for `metric`. With fewer than K, every link is a hit."""
    links = int(data.valid.labels.sum())
    if metric == "mrr":
        return len(data.valid) > 2 * links and not len(data.valid) % links
    fewest = min(int((~part.labels).sum()) for part in (data.valid, data.test) if len(part))
    return not metric.startswith("hits@") or fewest >= int(metric.removeprefix("hits@"))
