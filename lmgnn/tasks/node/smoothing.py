"""Label votes and label propagation at prediction time.

Training computed them on the whole graph. A node keeps its stored values, unless it is new, edited or has a
new edge: then they are computed from its neighbours' values.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lmgnn.artifacts.node_file import GUESSES, PASSED_ON, VOTES, mass_of
from lmgnn.artifacts.saved import NodeModel
from lmgnn.inference.label_votes import votes_heard
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.methods.ensemble.label_propagation import NEAR, Reach, as_shares, extend_sums, sources, views_of
from lmgnn.tasks.node.query import Query


class Smoother:
    """Label votes and label propagation for a query's nodes. It reads only their direct neighbours."""

    def __init__(self, model: NodeModel, query: Query) -> None:
        self.model, self.query, self.count = model, query, len(query.nodes)
        self.region = query.graph.around(query.nodes, 1)
        self.graph, self.fresh = self.region.into_seeds, torch.from_numpy(np.flatnonzero(query.fresh))

    def votes(self) -> ShardedArray:
        """Return the label votes [nodes, len(gnn.label_hops), width]."""
        hops = self.model.config.gnn.label_hops
        votes = self.model.nodes.take(VOTES, self.query.nodes).reshape(self.count, len(hops), -1)
        passed = self._stored(PASSED_ON).unflatten(1, (len(hops), -1))
        linked = np.flatnonzero(self.query.graph.gained(self.query.nodes))  # an edited text changes no vote
        votes[linked] = votes_heard(self.graph, passed, torch.from_numpy(linked), hops).numpy()
        return ShardedArray.of(votes)

    def labels(self, reach: Reach) -> dict[str, ShardedArray]:
        """Propagate the training labels. Return the class shares [nodes, classes] of each result, by name."""
        gold, nodes = self.model.gold, self.region.nodes
        return self._propagate(gold.filled(nodes), torch.from_numpy(gold.is_gold(nodes)), reach)

    def guesses(self, logits: Array, reach: Reach) -> dict[str, ShardedArray]:
        """Propagate the training labels together with predictions for the unlabelled nodes.

        The predictions are `logits` [nodes, classes] for the query's fresh nodes, and the stored ones for all
        others. Return the class shares [nodes, classes] of each result, by name.
        """
        gold, nodes, guesses = self.model.gold, self.region.nodes, self._stored(GUESSES)
        guesses[self.fresh] = torch.from_numpy(logits)[self.fresh]
        given, is_gold = gold.take(nodes), torch.from_numpy(gold.is_gold(nodes))[:, None]
        values = torch.where(is_gold & ~given.isnan(), given, gold.target.expected(guesses))
        return self._propagate(values, torch.ones(len(nodes)), reach)

    def _propagate(self, values: Tensor, known: Tensor, reach: Reach) -> dict[str, ShardedArray]:
        x, shares = sources(self.region.graph.degrees, values, known), {}
        for view, names in views_of(self.model.graph.views, reach):
            for name, decay in zip(names, reach.decays, strict=True):
                if reach == NEAR:  # one hop needs nothing stored
                    sums, rows = torch.zeros_like(x), torch.arange(self.count)
                else:
                    mass, rows = self._stored(mass_of(name)), self.fresh
                    sums = torch.cat([self._stored(name) * mass, mass], dim=1)
                extend_sums(self.graph, view, x, sums, rows, reach.hops, decay)
                shares[name] = ShardedArray.of(as_shares(sums[: self.count], self.prior).half().numpy())
        return shares

    @cached_property
    def prior(self) -> Tensor:
        return torch.from_numpy(self.model.gold.prior)

    def _stored(self, column: str) -> Tensor:
        return torch.from_numpy(self.model.nodes.take(column, self.region.nodes)).float()
