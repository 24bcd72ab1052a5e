"""Propagation on the workers.

Columns propagate independently, so each worker takes a block of them through all hops. Row shards are cut
into tiles for that, and the resulting tiles are joined into row shards again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from lmgnn.distributed.group import Group
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import CPU
from lmgnn.graph.propagation import Transition, columns_at_once, is_large, zero_rows
from lmgnn.inference import jobs
from lmgnn.inference.label_votes import FAR_FOLDS, FAR_HOPS, FOLDS, as_votes, vote_sums
from lmgnn.inference.selection import select
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, slices
from lmgnn.io.sharded import (
    Array,
    Ref,
    RowSource,
    Selection,
    Shard,
    ShardedArray,
    find_sorted,
    get_all,
    indices,
    rows_of,
)
from lmgnn.training.labels import Labels
from lmgnn.training.worker import Worker

Tiles = list[Ref[Array]]
TILES_AT_ONCE = 32
MIN_MASS = 1e-4  # below this, float16 has too few digits to divide by


@dataclass(frozen=True)
class Columns:
    """A block of columns, as one job's input."""

    span: slice
    tiles: Tiles  # one for each shard of the source
    nodes: Ref[Array] | None = None  # of the tiles' rows, unless they are all nodes

    def rows(self) -> Iterator[tuple[Array, torch.Tensor]]:
        """Yield each tile's nodes and its values."""
        start, waves = 0, (get_all(self.tiles[part]) for part in slices(len(self.tiles), TILES_AT_ONCE))
        for values in map(torch.from_dlpack, chain.from_iterable(waves)):
            places = np.arange(start, start + len(values))
            yield places if self.nodes is None else self.nodes.get()[places], values
            start += len(values)


def hops_of(
    group: Group,
    graph: Ref[Graph],
    x: ShardedArray,
    hops: int,
    kind: type[ShardedArray] = ShardedArray,
    wanted: Selection | None = None,
) -> ShardedArray:
    """Return X, PX, ..., P^hops X as [nodes, hops + 1, width] in float16, for all or the `wanted` nodes."""
    blocks = cut_into_columns(group, x, x.selection, spans(x.width, columns_at_once(x.num_rows)))
    return _hops(group, graph, blocks, hops, kind, wanted or x.selection)


def hop_labels_of(
    group: Group, graph: Ref[Graph], labels: Labels, num_nodes: int, hops: int, wanted: Selection
) -> ShardedArray:
    """Return Y, PY, ..., P^hops Y as [wanted, hops + 1, classes].

    If the teacher has predicted only for some nodes, each hop is a mean over those.
    """
    rows = LabelRows(labels)
    columns = spans(labels.target.width + rows.is_partial, columns_at_once(num_nodes))
    blocks = cut_into_columns(group, rows, nodes_with_labels(group, labels), columns)
    sums = _hops(group, graph, blocks, hops, ShardedArray, wanted)
    if not rows.is_partial:
        return sums
    return wanted.array(group.map(lambda _, shard: normalise_hops(shard.get()), sums.shards))


def votes_of(
    group: Group, graph: Ref[Graph], gold: Labels, num_nodes: int, wanted: Selection
) -> list[ShardedArray]:
    """Return the label votes [wanted, label hops, classes].

    If all are wanted, also return what each would pass on to a new node, [nodes, label hops, classes + 1].
    """
    blocks = [Columns(span, []) for span in spans(gold.target.width, columns_at_once(num_nodes) - 1)]
    results = 2 if wanted.nodes is None else 1
    return by_columns(group, _vote, blocks, wanted, results, graph, gold, results)


def nodes_with_labels(group: Group, labels: Labels) -> Selection:
    """Return the nodes that have a gold label or a teacher's prediction."""
    if labels.teacher is not None:
        return labels.teacher.selection
    return select(group, jobs.labelled_nodes, labels)


def spans(width: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, width)) for start in range(0, width, size)]


def cut_into_columns(group: Group, source: RowSource, nodes: Selection, blocks: list[slice]) -> list[Columns]:
    tiles = group.scatter(_split, len(blocks), nodes.shards(), source, blocks)
    return [
        Columns(span, list(each), nodes.nodes)
        for span, each in zip(blocks, zip(*tiles, strict=True), strict=True)
    ]


def by_columns(
    group: Group,
    job: Callable[..., Iterable[Array]],
    blocks: list[Columns],
    wanted: Selection,
    results: int,
    *args: Any,
) -> list[ShardedArray]:
    """Run `job(worker, block, shards, *args)` on each block, and return its `results` arrays.

    The job yields a tile for each shard of its first result, then for each of its second, and so on.
    """
    shards = wanted.shards()
    tiles = _transposed(group.scatter(job, results * len(shards), _drained(blocks), shards, *args))
    return [wanted.array(group.map(_join, (tiles.pop(0) for _ in shards))) for _ in range(results)]


def _hops(
    group: Group,
    graph: Ref[Graph],
    blocks: list[Columns],
    hops: int,
    kind: type[ShardedArray],
    wanted: Selection,
) -> ShardedArray:
    shards = wanted.shards(kind)
    tiles = _transposed(
        group.scatter(_propagate, (hops + 1) * len(shards), _drained(blocks), shards, graph, hops)
    )
    by_shard = [tiles[number :: len(shards)] for number in range(len(shards))]
    del tiles
    return wanted.array(group.map_by_rank(_join_hops, _drained(by_shard)), kind)


def _split(worker: Worker, shard: Shard, source: RowSource, blocks: Sequence[slice]) -> Iterator[Array]:
    rows = source.take(indices(shard))
    return (np.ascontiguousarray(rows[:, block]) for block in blocks)


def _propagate(
    worker: Worker, block: Columns, shards: list[Shard], graph: Ref[Graph], hops: int
) -> Iterator[Array]:
    width, transition = block.span.stop - block.span.start, Transition(graph.get())
    x = zero_rows(transition.graph.num_nodes, width, torch.half, CPU)
    for nodes, values in block.rows():
        x.numpy()[nodes, :width] = values.numpy()
    x = x.to(worker.device)
    for hop in range(hops + 1):
        x = transition(x) if hop else x
        on_host = x.cpu().numpy()[:, :width]
        yield from (np.ascontiguousarray(rows_of(on_host, shard)) for shard in shards)
        del on_host
        worker.report(hop / hops, "")


def _vote(
    worker: Worker, block: Columns, shards: list[Shard], graph: Ref[Graph], gold: Labels, results: int
) -> Iterator[Array]:
    nodes, width = gold.rows(), block.span.stop - block.span.start
    labels = torch.cat(
        [gold.filled(nodes[part])[:, block.span].clone() for part in slices(len(nodes), WIDE_ROWS_AT_ONCE)]
    )
    whole, hops = graph.get(), worker.config.gnn.label_hops
    is_far = is_large(whole.num_nodes) and min(hops) >= FAR_HOPS and worker.config.format > 1
    folds = FAR_FOLDS if is_far else FOLDS
    received, passed = vote_sums(whole, nodes, labels.to(worker.device), hops, worker.key(0), folds)

    def tile(sums: list[torch.Tensor], shard: Shard, width: int) -> torch.Tensor:
        return torch.stack([rows_of(each, shard)[:, :width] for each in sums], dim=1).float().cpu()

    yield from (as_votes(tile(received, shard, width + 1)).half().numpy() for shard in shards)
    is_last = block.span.stop == gold.target.width  # which adds the weights' column
    yield from (tile(passed, shard, width + is_last).numpy() for shard in shards if results > 1)


def _join(worker: Worker, tiles: Tiles) -> Array:
    return np.concatenate(get_all(tiles), axis=-1)


def _join_hops(worker: Worker, hops: list[Tiles]) -> Array:
    rows = _join(worker, [tile for tiles in hops for tile in tiles])
    return rows.reshape(len(rows), len(hops), -1)


def normalise_hops(hops: Array) -> Array:
    """Divide each hop by its last column. A hop that reaches no label takes the node's own."""
    sums, mass = hops[..., :-1].astype(np.float32), hops[..., -1:]
    return np.where(mass > MIN_MASS, sums / np.maximum(mass, MIN_MASS), sums[:, :1]).astype(np.float16)


@dataclass(frozen=True)
class LabelRows:
    """Each node's label. If the teacher lacks some nodes, a last column marks those that have one."""

    labels: Labels

    @property
    def is_partial(self) -> bool:
        return self.labels.teacher is not None and self.labels.teacher.nodes is not None

    def take(self, nodes: Array) -> Array:
        if self.labels.teacher is None or self.labels.teacher.nodes is None:
            return self.labels.filled(nodes).half().numpy()
        known = find_sorted(self.labels.teacher.nodes.get(), nodes)[0]
        rows = np.zeros((len(nodes), self.labels.target.width + 1), np.float16)
        rows[known, :-1], rows[known, -1] = self.labels.filled(nodes[known]).numpy(), 1
        return rows


def _transposed(tiles: list[Tiles]) -> list[Tiles]:
    return [list(column) for column in zip(*tiles, strict=True)]


def _drained(parts: list[Any]) -> Iterator[Any]:
    """Yield `parts` and empty the list, so that each tile is freed as soon as its job has read it."""
    return (parts.pop(0) for _ in range(len(parts)))
