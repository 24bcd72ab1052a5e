"""The task class for `task=node`."""

from lmgnn.artifacts.node_file import EMBEDDING, PASSED_ON, TIME, VOTES
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.tables import embedding_tables
from lmgnn.artifacts.writer import RunArrays
from lmgnn.inference import forward
from lmgnn.inference.propagation import passed_on_of
from lmgnn.io.sharded import ShardedArray
from lmgnn.tasks.node.objective import NodeObjective
from lmgnn.tasks.task import Task
from lmgnn.training.worker import GNNState


class NodeTask(Task):
    objective = NodeObjective
    has_baselines = True

    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        return forward.of_nodes(self.group, gnn, self.inputs.graph, x, self.inputs.votes)

    def arrays_to_save(self, model: Model) -> RunArrays:
        data, inputs = self.data, self.inputs
        columns = {EMBEDDING: model.vectors} | (model.blend.smoothed if model.blend else {})
        if data.times is not None:
            columns[TIME] = ShardedArray.of(data.times[:, None])
        if inputs.votes is not None:
            columns[VOTES] = inputs.votes
            columns[PASSED_ON] = passed_on_of(self.group, inputs.graph, self.gold, data.graph.num_nodes)
        known = {"train_nodes": data.train.rows, "train_labels": data.train.labels}
        return RunArrays(
            embedding_tables(data.ids, model.vectors, model.gnn.shape), data.arrays() | known, columns
        )
