"""Requests to score edges or links, and to suggest new links."""

from collections.abc import Collection
from typing import ClassVar

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.saved import SavedModel
from lmgnn.artifacts.tables import linked, predicted
from lmgnn.config import Config
from lmgnn.data.dataset import Pairs, Structure
from lmgnn.data.features import read_like
from lmgnn.data.fields import read_ends
from lmgnn.data.inputs import read_input
from lmgnn.data.layout import edge_layout
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.tasks.node.request import NodeRequest
from lmgnn.tasks.node.scoring import Scorer
from lmgnn.tasks.pairs.forward import predict_pairs
from lmgnn.tasks.pairs.suggestions import suggest_links
from lmgnn.tasks.request import Question

TOP_K = 10


class EdgeRequest(NodeRequest):
    def __init__(self, model: SavedModel, question: Question, notes: list[str]) -> None:
        super().__init__(model, question, notes)
        self.question, config = question, model.config.data
        if self.defaults_to_every_node(question):
            return
        self.pairs, self.features = question.tables.edges, None
        if question.pairs is not None:
            self.pairs = read_input(question.pairs, edge_layout(config, "pairs"))
            notes += self.pairs.notes
        if not len(self.pairs):
            raise UserError(f"There are no {'edges' if question.pairs is None else 'pairs'} to score.")
        if model.shape.pair_features:
            self.features = read_like(self.pairs, config.edge_features, model.scalings["edge_scaling"], notes)

    @classmethod
    def subject(cls, config: Config, given: Collection[str]) -> str:
        return "edges"

    def predict(self, group: Group) -> pa.Table:
        ends = read_ends(self.pairs, self.model.config.data)
        numbers = np.stack([self.query.find(self.model, self.pairs, *each) for each in ends.items()], axis=1)
        query = self.query.including(numbers)
        scorer, order = Scorer(self.model, query, group), np.argsort(query.nodes)
        places = order[np.searchsorted(query.nodes, numbers, sorter=order)]
        pairs = group.put(Structure(pairs=Pairs(places, self.features)))
        logits = np.concatenate(list(predict_pairs(group, scorer.gnn, pairs, lambda _: scorer.outputs())))
        return pa.table(dict(zip(("src", "dst"), ends.values(), strict=True)) | self.columns(logits))

    def columns(self, logits: Array) -> dict[str, pa.Array]:
        return predicted(self.model.target, self.model.classes, logits)


class LinkRequest(EdgeRequest):
    """A request to score `pairs`, or without them for the `top_k` likeliest new links of each node."""

    options: ClassVar[set[str]] = {"pairs", "top_k"}

    @classmethod
    def subject(cls, config: Config, given: Collection[str]) -> str:
        return "pairs" if "pairs" in given else "nodes"

    def defaults_to_every_node(self, question: Question) -> bool:
        return question.pairs is None

    def predict(self, group: Group) -> pa.Table:
        if self.question.pairs is not None:
            return super().predict(group)
        return suggest_links(Scorer(self.model, self.query, group), self.question.top_k or TOP_K)

    def columns(self, logits: Array) -> dict[str, pa.Array]:
        return linked(logits)
