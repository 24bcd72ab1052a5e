"""Edge scores that explain the prediction for a whole graph, a node or a pair of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lmgnn.artifacts.node_file import EMBEDDING
from lmgnn.artifacts.saved import NodeModel, SavedModel
from lmgnn.artifacts.tables import predicted
from lmgnn.data.raw import Raw
from lmgnn.distributed.group import InProcess
from lmgnn.errors import UserError
from lmgnn.graph.block import Block
from lmgnn.graph.csr import Graph, pair_numbers
from lmgnn.inference.embeddings import NewEmbeddings
from lmgnn.io.sharded import Array, LocalRef
from lmgnn.io.tables.table import TEXT
from lmgnn.nn.graphs.subgraph_network import SubgraphNetwork, best_edges
from lmgnn.tasks.graph.forward import batch_of
from lmgnn.tasks.graph.request import graph_inputs
from lmgnn.tasks.node.query import Query
from lmgnn.tasks.node.smoothing import Smoother
from lmgnn.tools.explanation.masks import learn_mask
from lmgnn.training.worker import GNNState

MAX_EDGES = 1_000_000  # in a neighbourhood


@dataclass(frozen=True)
class Explanation:
    """A prediction, and a score for each edge of the graph or neighbourhood behind it."""

    nodes: Array  # their numbers in the whole dataset
    ids: pa.Array
    ends: Array  # [pairs, 2], by position among the nodes. The two directions of an edge are one pair.
    scores: Array  # [pairs], descending
    prediction: object
    chosen: int | None = None  # how many of the pairs CIGA predicts from
    seeds: int = 0  # the first nodes, which were asked about

    def of_edges(self, edges: Tensor, scores: Array, chosen: Array | None = None) -> "Explanation":
        """Return a copy with the `scores` [edges] of `edges` [2, edges], merged into pairs and sorted.

        A pair has the higher score of its two directions. `chosen` is a mask of the edges that CIGA selected.
        """
        order = np.argsort(-scores, kind="stable")
        ends = edges.cpu().numpy().T[order]
        firsts = np.sort(np.unique(pair_numbers(*ends.T), return_index=True)[1])
        count = None if chosen is None else int(chosen[order][firsts].sum())
        return replace(self, ends=ends[firsts], scores=scores[order][firsts], chosen=count)


class WholeGraphs:
    def __init__(self, model: SavedModel, raw: Raw, group: InProcess) -> None:
        self.model, self.raw, self.worker = model, raw.in_graph_order(), group.worker
        self.inputs, self.x = graph_inputs(model, self.raw, group, NewEmbeddings())
        state = GNNState(model.shape, LocalRef(model.weights["gnn"]))
        self.network = self.worker.network(state).requires_grad_(False)

    def find(self, id: str) -> int:
        assert self.raw.graph_ids is not None
        if (number := pc.index(self.raw.graph_ids.cast(TEXT), id).as_py()) < 0:
            raise UserError(f"There is no graph {id!r}. The first is {self.raw.graph_ids[0].as_py()!r}.")
        return int(number)

    def explain(self, number: int) -> Explanation:
        """Explain graph `number`, by CIGA's edge scores if the model has them, or else by GNNExplainer."""
        network, batch = self.network, batch_of(self.worker, self.inputs, self.x, np.array([number]))
        nodes = np.arange(*self.inputs.ptr[number : number + 2])
        edges, none = torch.stack([batch.src, batch.dst]), np.empty(0)
        said = _said(self.model, network(batch).logits)
        blank = Explanation(nodes, self.raw.ids.take(nodes), none, none, said)
        if isinstance(network, SubgraphNetwork):
            scores = network.edge_scores(batch)
            chosen = best_edges(scores, batch.batch[batch.dst], network.debias.ratio)
            return blank.of_edges(edges, scores.sigmoid().cpu().numpy(), chosen.cpu().numpy())

        def outputs(mask: Tensor) -> Tensor:
            return network(replace(batch, edge_weights=mask)).logits

        return blank.of_edges(edges, learn_mask(outputs, edges, self.model.target))

    def in_motif(self, found: Explanation) -> Array | None:
        """Return a mask [pairs] of the pairs in the true motif, or None if the data has no motifs."""
        if self.raw.motifs is None:
            return None
        return np.isin(pair_numbers(*found.nodes[found.ends].T), self._motifs)

    @cached_property
    def _motifs(self) -> Array:
        assert self.raw.motifs is not None
        return pair_numbers(*self.raw.motifs)


def explain_nodes(model: NodeModel, ids: Sequence[str], group: InProcess) -> Explanation:
    """Explain the GNN's prediction, before any blend, for one node of the training graph or for a pair."""
    if model.predictor != "gnn":
        raise UserError("This run's best model passes no messages, so no edge is behind its predictions.")
    count, needed = (2, "two different ids") if model.shape.pair_outputs else (1, "one id")
    if not len(set(ids)) == len(ids) == count:
        raise UserError(f"task={model.config.task} needs {needed}.")
    if model.shape.pair_features:
        raise UserError("A model that reads an edge's own features cannot be explained from two ids.")
    if (seeds := model.nodes.find(pa.array(ids))).min() < 0:
        raise UserError(f"The training graph has no node {ids[int(seeds.argmin())]!r}.")
    worker, whole = group.worker, Query.of_training_graph(model)
    gnn = worker.gnn(GNNState(model.shape, LocalRef(model.weights["gnn"]))).requires_grad_(False)
    region = whole.graph.around(seeds, gnn.depth)
    graph = region.graph if model.config.task_spec.labelled else _without_the_link(region.graph)
    x = worker.tensor(model.nodes.take(EMBEDDING, region.nodes))
    if graph.num_edges > MAX_EDGES:
        raise UserError(f"That neighbourhood has {graph.num_edges:,} edges, and the limit is {MAX_EDGES:,}.")
    offsets, sources = (
        torch.tensor(each, device=x.device).int() for each in (graph.offsets, graph.neighbours)
    )
    features = None if graph.edge_features is None else worker.tensor(graph.edge_features)
    votes = x.new_zeros(1)
    if model.config.gnn.label_hops:
        query = replace(whole, nodes=seeds, unseen=np.zeros(1, bool))
        votes = gnn.from_votes(worker.rows(Smoother(model, query).votes(), np.arange(1)))

    def outputs(mask: Tensor) -> Tensor:
        blocks = []
        for targets, count in zip(region.within[-2::-1], region.within[::-1], strict=False):
            edges, degrees = slice(graph.offsets[targets]), worker.tensor(graph.degrees[:count])
            own = None if features is None else features[edges]
            blocks.append(Block(offsets[: targets + 1], sources[edges], degrees, own, mask=mask[edges]))
        states = gnn(x, blocks)
        return gnn.pair_head(states[:1], states[1:]) if model.shape.pair_outputs else states + votes

    edges, none = torch.stack([sources, torch.tensor(graph.targets).to(sources)]).long(), np.empty(0)
    said = _said(model, outputs(x.new_ones(graph.num_edges)))
    blank = Explanation(region.nodes, model.nodes.ids.take(region.nodes), none, none, said, seeds=len(seeds))
    return blank.of_edges(edges, learn_mask(outputs, edges, model.target))


def _without_the_link(graph: Graph) -> Graph:
    """Remove the edge between nodes 0 and 1. As in training, a link may not be evidence for itself."""
    own = graph.neighbours + graph.targets == 1
    degrees = graph.degrees - np.bincount(graph.targets[own], minlength=graph.num_nodes)
    return replace(graph.only(~own), whole_degrees=degrees)


def _said(model: SavedModel, logits: Tensor) -> object:
    if not model.config.task_spec.labelled:
        return f"a link with a score of {logits.sigmoid().item():.3f}"
    return pa.table(predicted(model.target, model.classes, logits.cpu().numpy()))["prediction"][0].as_py()
