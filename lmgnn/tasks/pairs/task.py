"""The task classes for `task=edge` and `task=link`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.node_file import STATE
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import linked
from lmgnn.artifacts.writer import RunArrays
from lmgnn.data.dataset import Pairs
from lmgnn.inference import forward
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.nn.backbones.base import Shape
from lmgnn.tasks.pairs.forward import predict_pairs
from lmgnn.tasks.pairs.objectives import PairObjective
from lmgnn.tasks.task import Task
from lmgnn.training.worker import GNNState


class EdgeTask(Task):
    objective = PairObjective

    @property
    def pairs(self) -> Pairs:
        assert self.data.pairs is not None
        return self.data.pairs

    def shape(self, inputs: int) -> Shape:
        return replace(
            super().shape(inputs),
            outputs=self.config.gnn.hidden,
            regression=False,
            pair_outputs=self.gold.task.width,
            pair_features=0 if self.pairs.features is None else self.pairs.features.shape[1],
            symmetric=self.config.gnn.symmetric and not self.config.data.directed,
        )

    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        states = cache(lambda graph: forward.of_nodes(self.group, gnn, graph, x))
        return self._from_states(gnn, lambda period: states(self.inputs.graph_of_period(period)))

    def predict_without_edges(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        states = super().predict_without_edges(gnn, x)
        return self._from_states(gnn, lambda period: states)

    def id_columns(self, rows: slice) -> dict[str, pa.Array]:
        src, dst = map(self.data.ids.take, self.pairs.ends[rows].T.copy())
        return {"src": src, "dst": dst}

    def _from_states(self, gnn: GNNState, states: Callable[[int], ShardedArray]) -> ShardedArray:
        assert self.inputs.pairs is not None
        return predict_pairs(self.group, gnn, self.inputs.pairs, states)


class LinkTask(EdgeTask):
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
