"""A request about nodes, new ones or those of the training graph."""

import pyarrow as pa

from lmgnn.artifacts.saved import NodeModel, SavedModel
from lmgnn.artifacts.tables import embedding_tables, predicted
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, joined_tables, slices
from lmgnn.io.sharded import ShardedArray
from lmgnn.tasks.node.query import Query, read_query
from lmgnn.tasks.node.scoring import Scorer
from lmgnn.tasks.request import Question, Request


class NodeRequest(Request):
    def __init__(self, model: SavedModel, question: Question, notes: list[str]) -> None:
        assert isinstance(model, NodeModel)
        self.model, (nodes, edges, _) = model, question.tables
        if self.defaults_to_every_node(question) and not nodes.cells.num_columns:
            if len(edges):
                raise UserError("With new edges, also give the nodes that are asked about.")
            self.query = Query.of_training_graph(model)
        else:
            notes += [*nodes.notes, *edges.notes]
            self.query = read_query(model, question.tables, question.known_ids, question.sequences, notes)
        self.encodes = 0 if self.query.texts is None else int(self.query.unseen.sum())
        self.embeddings = self.query.embeddings

    def defaults_to_every_node(self, question: Question) -> bool:
        return question.wants_embeddings

    def predict(self, group: Group) -> pa.Table:
        logits = Scorer(self.model, self.query, group).logits()
        ids, model = self.query.ids, self.model
        return joined_tables(
            pa.table({"id": ids[part], **predicted(model.target, model.classes, logits[part])})
            for part in slices(len(ids), WIDE_ROWS_AT_ONCE)
        )

    def embed(self, group: Group, after_gnn: bool) -> pa.Table:
        scorer, ids = Scorer(self.model, self.query, group), self.query.ids
        if after_gnn:
            return joined_tables(embedding_tables(ids, scorer.hidden()))
        return joined_tables(embedding_tables(ids, ShardedArray.of(scorer.vectors), self.model.shape))
