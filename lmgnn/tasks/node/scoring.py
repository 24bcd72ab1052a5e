"""A saved model's forward pass over the nodes of a query. It uses the same worker jobs as training."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lmgnn.artifacts.saved import NodeModel
from lmgnn.data import structure
from lmgnn.distributed.group import Group
from lmgnn.errors import UserError
from lmgnn.inference import forward, jobs
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, joined_arrays, slices
from lmgnn.io.sharded import Array, LocalRef, Ref, RowSource, Selection, ShardedArray, ShardedColumn
from lmgnn.methods.ensemble import jobs as ensemble_jobs
from lmgnn.methods.ensemble.blend import BlendSteps, Round
from lmgnn.methods.ensemble.label_propagation import LABELS, Reach
from lmgnn.methods.ensemble.linear import Linear
from lmgnn.methods.ensemble.members import EMBEDDINGS, MODEL, WORDS, Members
from lmgnn.methods.ensemble.nearest import COPIES, SIMILAR
from lmgnn.methods.ensemble.words import Vocabulary
from lmgnn.tasks.node.query import Query
from lmgnn.tasks.node.smoothing import Smoother
from lmgnn.training.worker import GNNState


class Scorer(BlendSteps[Array]):
    """The embeddings, hidden states and logits of a query's nodes, with a row for each of `query.nodes`."""

    def __init__(self, model: NodeModel, query: Query, group: Group) -> None:
        self.model, self.query, self.group = model, query, group
        self.count, config = len(query.nodes), model.config
        self._reads_degrees = not (config.of_pairs or config.encoder.name or config.data.node_features)

    @cached_property
    def vectors(self) -> Array:
        """Return the embeddings [nodes, width]. Only the nodes without a stored one are encoded."""
        query = self.query
        parts = (query.nodes[part] for part in slices(self.count, WIDE_ROWS_AT_ONCE))
        vectors = joined_arrays((self.model.nodes.take(self.model.embeddings, n) for n in parts), self.count)
        width = vectors.shape[1] - query.features.shape[1]
        if len(unseen := np.flatnonzero(query.unseen)):
            vectors[unseen, width:] = query.features[unseen]
            if query.texts is not None:
                vectors[unseen, :width] = query.embeddings.of(self.group, query.texts, unseen)
        if self._reads_degrees and width == 0:
            vectors[: len(query.ids)] = query.features
        return vectors

    def hidden(self) -> ShardedArray:
        """Return the GNN's last hidden layer, or for edges and links the node states that the head reads."""
        if self.model.config.of_pairs:
            return self.outputs()
        if "gnn" not in self.model.weights:
            raise UserError("This run's best model is a linear one on the embeddings, so it has no GNN.")
        return self._passed(replace(self.gnn, headless=True), None)

    def logits(self) -> Array:
        """Return the final logits [nodes, classes], after the blend if the model has one."""
        by_embeddings, nodes = {self.model.embeddings: self}, np.arange(self.count)
        outputs = [self.outputs().take(nodes)]
        for model in self.model.others:
            other = Scorer(
                model, self.query, self.group.using(encoder=model.config.encoder, gnn=model.config.gnn)
            )
            other.vectors = by_embeddings.setdefault(model.embeddings, other).vectors
            outputs.append(other.outputs().take(nodes))
        own = np.asarray(np.mean(outputs, axis=0))
        if self.model.ensembles is None:
            return own
        from_text = self.linear(EMBEDDINGS, [each._rows for each in by_embeddings.values()])
        smoother, logits = (
            self._smoother,
            dict[str, RowSource]({MODEL: ShardedArray.of(own), EMBEDDINGS: from_text}),
        )
        if self.query.texts is not None:
            blend = self.model.weights["blend"]
            fitted = Vocabulary(blend[f"{WORDS}.hashes"], blend[f"{WORDS}.rarity"]), self._fitted(WORDS)
            texts = ShardedColumn.of(self.query.texts, self.group.put)
            shards = self.group.map(
                ensemble_jobs.from_words, texts.selection.shards(), texts, self.group.put(fitted)
            )
            logits[WORDS] = ShardedArray(list(shards), self.count)
        shares = smoother.labels(LABELS)
        if count := self.model.config.blend_nearest:
            vectors = np.concatenate(
                [each.vectors for each in by_embeddings.values()], axis=1, dtype=np.float32
            )
            nearest = self.model.searched.shares(self.query.nodes, vectors, count)
            shares |= zip((SIMILAR, COPIES), map(ShardedArray.of, nearest), strict=True)
        members = Members(
            self.model.target,
            LocalRef(smoother.graph),
            smoother.prior.numpy(),
            logits,
            shares,
        )
        return self.run(members)

    def combine(self, members: Members, round: Round) -> Array:
        assert self.model.ensembles is not None
        return members.combined(np.arange(self.count), self.model.ensembles[round])

    def propagate(self, guesses: Array, reach: Reach) -> dict[str, ShardedArray]:
        return self._smoother.guesses(guesses, reach)

    def outputs(self) -> ShardedArray:
        """Return the predictor's outputs before any blend: logits, or node states for edges and links."""
        model, group = self.model, self.group
        if model.predictor == "gnn":
            return self._passed(self.gnn, self._smoother.votes() if model.config.gnn.label_hops else None)
        if model.predictor == "gnn_alone":
            return forward.without_edges(group, self.gnn, self._shared(self._rows))
        head = group.put(model.weights["head"])
        rows = self._shared(self._rows)
        return rows.selection.array(group.map(jobs.linear_head, rows.selection.shards(), rows, head))

    def _passed(self, state: GNNState, votes: ShardedArray | None) -> ShardedArray:
        """Run the GNN on the query's neighbourhood. Each layer computes one hop less than the one before."""
        group = self.group
        region = self.query.graph.around(self.query.nodes, forward.depth_of(state, self.model.config.gnn))
        vectors = np.concatenate(
            [self.vectors, self.model.nodes.take(self.model.embeddings, region.nodes[self.count :])]
        )
        if self._reads_degrees:  # new edges change the degrees of old nodes too
            vectors = structure.of_degrees(region.graph.degrees)
        graph, x = group.put(region.graph), ShardedArray.of(vectors, group.put)
        wanted = [Selection(count) for count in region.within[-2::-1]]
        return forward.of_nodes(group, state, graph, x, votes and self._shared(votes), wanted)

    def linear(self, name: str, inputs: list[ShardedArray]) -> RowSource:
        return ensemble_jobs.LinearRows(inputs, LocalRef(self._fitted(name)))

    def _fitted(self, name: str) -> Linear:
        blend = self.model.weights["blend"]
        return Linear(blend[f"{name}.weight"], blend[f"{name}.bias"])

    def _shared(self, rows: ShardedArray) -> ShardedArray:
        """Put the shards of `rows` in the object store, so that each job carries only references."""
        shards: list[Ref[Array]] = [self.group.put(shard) for shard in rows]
        return ShardedArray(shards, rows.num_rows)

    @cached_property
    def _rows(self) -> ShardedArray:
        return ShardedArray.of(self.vectors)

    @cached_property
    def gnn(self) -> GNNState:
        return GNNState(self.model.shape, self.group.put(self.model.weights["gnn"]))

    @cached_property
    def _smoother(self) -> Smoother:
        return Smoother(self.model, self.query)
