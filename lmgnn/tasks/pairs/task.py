"""The task classes for `task=edge` and `task=link`."""

from dataclasses import replace
from functools import cache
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
from lmgnn.data.store import Manifest
from lmgnn.errors import UserError
from lmgnn.inference import forward
from lmgnn.io.sharded import Array, ShardedArray, find_sorted
from lmgnn.nn.backbones.base import Shape
from lmgnn.tasks.pairs.examples import EdgeBuilder, LinkBuilder
from lmgnn.tasks.pairs.forward import predict_pairs
from lmgnn.tasks.pairs.objectives import PairObjective
from lmgnn.tasks.pairs.request import EdgeRequest, LinkRequest
from lmgnn.tasks.request import Request
from lmgnn.tasks.task import Predictions, Task
from lmgnn.training.worker import GNNState

OF_LINKS = ["roc_auc", "average_precision", "mrr", "hits@20", "hits@50", "hits@100"]


class EdgePredictions(Predictions):
    def id_columns(self, rows: Array) -> dict[str, pa.Array]:
        assert self.inputs.ids is not None
        return dict(
            zip(("src", "dst"), map(self.inputs.ids.take, self.inputs.pairs.ends[rows].T), strict=True)
        )


class LinkPredictions(EdgePredictions):
    def output_columns(self, rows: Array) -> dict[str, pa.Array]:
        is_link = np.zeros(len(rows), bool)
        for part in (each.get() for each in self.splits[1:]):
            is_inside, places = find_sorted(part.rows, rows)
            is_link[is_inside] = part.labels[places[is_inside], 0]
        return linked(self.logits.take(rows)) | {"is_link": is_link}


class EdgeTask(Task):
    builder: ClassVar[type[Builder]] = EdgeBuilder
    request: ClassVar[type[Request]] = EdgeRequest
    predictions: ClassVar[type[Predictions]] = EdgePredictions
    objective = PairObjective

    def shape(self, inputs: int) -> Shape:
        return replace(
            super().shape(inputs),
            outputs=self.config.gnn.hidden,
            regression=False,
            pair_outputs=self.gold.target.width,
            pair_features=self.data.widths["pairs"],
            symmetric=self.config.gnn.symmetric and not self.config.data.directed,
        )

    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        states = cache(lambda graph: forward.of_nodes(self.group, gnn, graph, x))
        return predict_pairs(
            self.group, gnn, self.inputs.structure, lambda period: states(self.inputs.graph_of_period(period))
        )

    def predict_without_edges(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        states = forward.without_edges(self.group, gnn, x)
        return predict_pairs(self.group, gnn, self.inputs.structure, lambda period: states)


class LinkTask(EdgeTask):
    builder, request, predictions = LinkBuilder, LinkRequest, LinkPredictions

    @classmethod
    def metrics(cls, data: Manifest) -> list[Metric]:
        return [each for each in OF_LINKS if _has_negatives_for(each, data)]

    @classmethod
    def check_metric(cls, metric: Metric, data: Manifest) -> None:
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


def _has_negatives_for(metric: Metric, data: Manifest) -> bool:
    """Return whether there are enough negatives for `metric`. With fewer than K, every link is a hit."""
    links = int(data.valid.labels.sum())
    if metric == "mrr":
        return len(data.valid) > 2 * links and not len(data.valid) % links
    return not metric.startswith("hits@") or data.fewest_negatives >= int(metric.removeprefix("hits@"))
