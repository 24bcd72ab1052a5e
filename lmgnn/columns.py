"""Propagation on the workers. Columns propagate independently, so each worker takes a block of them."""

from lmgnn.graph.csr import Graph, View
from lmgnn.graph.propagation import columns_at_once
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.methods.spreading import Reach
from lmgnn.runtime.group import Draining, Group
from lmgnn.store import Array, Rows, Stored
from lmgnn.training import cheap, inference

Tiles = list[list[Stored[Array]]]


def hops_of(
    group: Group, graph: Stored[Graph], x: Rows, hops: int, kind: type[Rows] = Rows, first: int | None = None
) -> Rows:
    """[nodes, hops + 1, width]: X, PX, ..., P^hops X, for every node or the `first` ones."""
    blocks, cut = _blocks(x.width, columns_at_once(x.num_rows, itemsize=2)), kind.cut(first or x.num_rows)
    columns = _transposed(group.scatter(inference.split_columns, len(blocks), x.shards, blocks))
    tiles = group.scatter(inference.propagate_columns, len(cut), columns, graph, hops, cut)
    return kind(group.deal(inference.join_columns, _transposed(tiles)), first or x.num_rows)


def votes_of(group: Group, graph: Stored[Graph], gold: Labels, num_nodes: int) -> Rows:
    """[nodes, label hops, classes]. Each job adds one column, and its rows still fill whole cache lines."""
    blocks = _blocks(gold.task.width, columns_at_once(num_nodes, itemsize=4) - 1)
    cut = Rows.cut(num_nodes)
    tiles = group.scatter(inference.vote_columns, len(cut), blocks, graph, gold, cut)
    return Rows(group.deal(inference.join_columns, _transposed(tiles)), num_nodes)


def passed_on_of(group: Group, graph: Stored[Graph], gold: Labels, num_nodes: int) -> Rows:
    """[nodes, label hops, classes + 1]: the votes that a new neighbour would hear from each node."""
    blocks = _blocks(gold.task.width + 1, columns_at_once(num_nodes, itemsize=4))
    cut = Rows.cut(num_nodes)
    tiles = group.scatter(inference.passed_on_columns, len(cut), blocks, graph, gold, cut)
    return Rows(group.deal(inference.join_columns, _transposed(tiles)), num_nodes)


def spread_of(
    group: Group, graph: Stored[Graph], view: View, labels: Labels, reach: Reach, num_nodes: int
) -> list[Rows]:
    """For each decay, [nodes, classes]: the shares of the classes around each node. It adds a column too."""
    blocks = _blocks(labels.task.width, columns_at_once(num_nodes, itemsize=4) - 1)
    cut = Rows.cut(num_nodes)
    tiles = group.scatter(
        cheap.spread_columns, len(cut) * len(reach.decays), blocks, graph, view, labels, reach, cut
    )
    shards = group.deal(inference.join_columns, _transposed(tiles))
    return [Rows(shards[first : first + len(cut)], num_nodes) for first in range(0, len(shards), len(cut))]


def _blocks(width: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, width, size)]


def _transposed(tiles: Tiles) -> Draining[list[Stored[Array]]]:
    """It takes the tiles out of `tiles`, so that nothing else holds them."""
    columns = [list(column) for column in zip(*tiles, strict=True)]
    tiles.clear()
    return Draining(columns)
