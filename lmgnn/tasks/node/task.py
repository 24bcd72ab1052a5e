"""The task class for `task=node`."""

from lmgnn.artifacts.node_file import PASSED_ON, VOTES
from lmgnn.artifacts.phase import Model
from lmgnn.artifacts.writer import RunArrays
from lmgnn.inference import forward
from lmgnn.io.sharded import ShardedArray
from lmgnn.tasks.node.examples import NodeBuilder
from lmgnn.tasks.node.objective import NodeObjective
from lmgnn.tasks.node.request import NodeRequest
from lmgnn.tasks.task import Task
from lmgnn.training.worker import GNNState


class NodeTask(Task):
    builder, request, objective = NodeBuilder, NodeRequest, NodeObjective
    has_baselines = True

    def predict(self, gnn: GNNState, x: ShardedArray) -> ShardedArray:
        return forward.of_nodes(self.group, gnn, self.inputs.graph, x, self.inputs.votes, [self.predicted])

    def arrays_to_save(self, model: Model) -> RunArrays:
        """Add the label votes and the training labels, from which new nodes are predicted."""
        data, inputs, saved = self.data, self.inputs, super().arrays_to_save(model)
        if inputs.votes is not None and self.passed_on is not None:
            saved.node_columns.update({VOTES: inputs.votes, PASSED_ON: self.passed_on})
        saved.graph.update(train_nodes=data.train.rows, train_labels=data.train.labels)
        return saved
