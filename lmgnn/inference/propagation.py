"""Propagation on the workers. Columns propagate independently, so each worker takes a block of them."""

from collections.abc import Callable

from lmgnn.distributed.group import ConsumedList, Group
from lmgnn.graph.csr import Graph
from lmgnn.graph.propagation import columns_at_once
from lmgnn.inference import jobs
from lmgnn.io.sharded import Array, Ref, ShardedArray
from lmgnn.training.labels import Labels

Tiles = list[list[Ref[Array]]]


def hops_of(
    group: Group,
    graph: Ref[Graph],
    x: ShardedArray,
    hops: int,
    kind: type[ShardedArray] = ShardedArray,
    first: int | None = None,
) -> ShardedArray:
    """Return X, PX, ..., P^hops X as [nodes, hops + 1, width], for every node or the `first` ones."""
    blocks, cut = _blocks(x.width, columns_at_once(x.num_rows, itemsize=2)), kind.cut(first or x.num_rows)
    columns = _transposed(group.scatter(jobs.split_columns, len(blocks), x.shards, blocks))
    tiles = group.scatter(jobs.propagate_columns, len(cut), columns, graph, hops, cut)
    return kind(group.map_by_rank(jobs.join_columns, _transposed(tiles)), first or x.num_rows)


def votes_of(group: Group, graph: Ref[Graph], gold: Labels, num_nodes: int) -> ShardedArray:
    """Return the label votes, [nodes, label hops, classes]."""
    return by_columns(group, jobs.vote_columns, gold.target.width, num_nodes, graph, gold)[0]


def passed_on_of(group: Group, graph: Ref[Graph], gold: Labels, num_nodes: int) -> ShardedArray:
    """Return the votes that a new neighbour would get from each node, [nodes, label hops, classes + 1]."""
    return by_columns(group, jobs.passed_on_columns, gold.target.width + 1, num_nodes, graph, gold, spare=0)[
        0
    ]


def by_columns(
    group: Group,
    job: Callable[..., list[Array]],
    width: int,
    num_nodes: int,
    *args: object,
    results: int = 1,
    spare: int = 1,
) -> list[ShardedArray]:
    """Run `job(worker, columns, *args, shards)` on blocks of columns, and return `results` joined arrays.

    A block is `spare` columns narrower than whole cache lines, because the job adds that many of its own.
    """
    blocks, cut = _blocks(width, columns_at_once(num_nodes, itemsize=4) - spare), ShardedArray.cut(num_nodes)
    tiles = group.scatter(job, len(cut) * results, blocks, *args, cut)
    shards = group.map_by_rank(jobs.join_columns, _transposed(tiles))
    return [
        ShardedArray(shards[first : first + len(cut)], num_nodes) for first in range(0, len(shards), len(cut))
    ]


def _blocks(width: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, width, size)]


def _transposed(tiles: Tiles) -> ConsumedList[list[Ref[Array]]]:
    """Transpose the nested list `tiles` and empty it, so that only the result references the tiles."""
    columns = [list(column) for column in zip(*tiles, strict=True)]
    tiles.clear()
    return ConsumedList(columns)
