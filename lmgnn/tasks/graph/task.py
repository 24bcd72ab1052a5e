"""The task class for `task=graph`."""

from dataclasses import replace

from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.writer import RunArrays
from lmgnn.io.sharded import ShardedArray
from lmgnn.tasks.graph.examples import GraphBuilder
from lmgnn.tasks.graph.forward import predict_graphs
from lmgnn.tasks.graph.objective import GraphObjective
from lmgnn.tasks.graph.request import GraphRequest
from lmgnn.tasks.task import Task
from lmgnn.training.worker import GNNState


class GraphTask(Task):
    builder, request, objective = GraphBuilder, GraphRequest, GraphObjective

    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        return predict_graphs(self.group, gnn, self.inputs, x)

    def arrays_to_save(self, model: Model) -> RunArrays:
        """Return each graph's vector and the features' scaling. Predicting new graphs needs no other data."""
        vectors = self.predict(replace(model.gnn, headless=True), model.vectors)
        return RunArrays(self._embeddings(vectors.selection, vectors), dict(self.data.scalings), {})
